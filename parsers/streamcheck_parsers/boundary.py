"""The parser boundary: a request, a prompt and schedules go in, and deltas come out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol


class Token(NamedTuple):
    id: int
    data: bytes | None
    """None when no tokenizer has told."""
    added: bool = False
    """Added to the vocabulary by the model's makers, as markers are."""
    special: bool = False
    """Left out of the text under `skip_special_tokens`."""

    @property
    def text(self) -> str:
        return (self.data or b"").decode(errors="replace")


class Step(NamedTuple):
    """What an engine hands its parser at one time. The text may lag the IDs."""

    token_ids: tuple[int, ...]
    text: str
    finish_reason: str | None = None


class CallDelta(NamedTuple):
    index: int | None  # type: ignore[assignment]  # The wire's word; it hides tuple.index.
    id: str | None = None
    name: str | None = None
    arguments: str = ""


class Delta(NamedTuple):
    """What a parser sends the client for one step, in no dialect."""

    reasoning: str = ""
    content: str = ""
    tool_calls: tuple[CallDelta, ...] = ()


@dataclass(frozen=True)
class ParserContext:
    """All that a parser may know before the first step."""

    request: Mapping[str, Any]
    prompt: str | None = None
    prompt_ids: Sequence[int] = ()
    vocabulary: Sequence[Token] = ()
    """The tokens of the prompt and the output, and the added ones."""
    tokenizer: str | None = None
    """The real tokenizer, if the user named it. It never comes from a recording."""
    family: str | None = None
    extra_markers: Sequence[str] = ()
    """Markers to add to the stand-in tokenizer, as a parser refuses to start without its own.

    None of them is a special token, because a parser may tell a model's version by those.
    """


class Crash(NamedTuple):
    step: int
    exception_type: str
    summary: str
    traceback: str


class TracedLine(NamedTuple):
    path: str
    number: int
    function: str
    depth: int
    text: str
    returned: str | None = None


class Trace(NamedTuple):
    before: dict[str, str]
    after: dict[str, str]
    lines: list[TracedLine]


@dataclass
class ParserRun:
    deltas: list[Delta]
    """One for each step, up to a crash."""
    finish_reason: str | None = None
    """What the engine's server would say, where the driver knows."""
    crash: Crash | None = None
    trace: Trace | None = None
    seconds: float = 0
    """The time spent in building the parser and in its steps."""


class EngineInfo(NamedTuple):
    """An engine's version, and the names of its parsers."""

    version: str
    reasoning: Sequence[str]
    tool: Sequence[str]


class ParserNames(NamedTuple):
    """The names of an engine's two parsers, as its server's flags take them. None is no parser."""

    reasoning: str | None
    tool: str | None

    @property
    def spec(self) -> str:
        return f"{self.reasoning or 'none'}+{self.tool or 'none'}" if any(self) else "none"


class Unreplayable(Exception):
    """This parser cannot be run on this stream. The message says why, in one line."""


class LiveParser(Protocol):
    def advance(self, steps: Sequence[Step]) -> ParserRun:
        """Parse the next steps of a stream that is still arriving."""


class Parser(Protocol):
    def skips_special_tokens(self, context: ParserContext) -> bool:
        """Say whether special tokens are left out of the text of this parser's steps."""

    def run(
        self,
        context: ParserContext,
        schedules: Sequence[Sequence[Step]],
        trace: tuple[int, int] | None = None,
    ) -> list[ParserRun]:
        """Parse each schedule from a fresh state. `trace` is a schedule and a step to watch."""

    def follow(self, context: ParserContext) -> LiveParser: ...


class ParserInstance(Protocol):
    """One parser on one stream."""

    subject: Any
    """The object whose attributes are its state."""
    finish_reason: str | None

    def step(self, step: Step) -> Delta: ...


class Driver(Protocol):
    """Knows how to build one kind of parser. `Runner` makes a `Parser` of it."""

    sources: list[str]
    """The files and folders that hold the parser's own code."""

    def skips_special_tokens(self, context: ParserContext) -> bool: ...

    def prepare(self, context: ParserContext) -> Callable[[], ParserInstance]:
        """Do what all of a batch's schedules share, and return a way to start each."""
