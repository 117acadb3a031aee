"""The interface between streamcheck and any parser: a context and steps go in, deltas come out.

It has three levels, so that adding an engine takes only the two lower ones:

- A `Parser` is what the rest of streamcheck calls. It runs a batch of step lists, where a step list
  is all the steps of one reply. `InProcessParser` implements it for any driver, and `RemoteParser`
  forwards it to a worker.
- A `Driver` knows how to build one engine's parser.
- A `ParserInstance` is one such parser, with its state, reading one step list.

The values here are pickled between streamcheck and its workers, so they hold only plain data.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, repeat
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

if TYPE_CHECKING:
    from streamcheck_parsers.family import Family


class Token(NamedTuple):
    id: int
    data: bytes | None
    """The token's bytes, which may be only part of a character. None if they are unknown."""
    added: bool = False
    """The model's makers added the token to the vocabulary, as they do with markers."""
    special: bool = False
    """`skip_special_tokens` leaves the token out of the text."""

    @property
    def text(self) -> str:
        return (self.data or b"").decode(errors="replace")


class Step(NamedTuple):
    """What an engine hands its parser in one call. The text may lag the IDs."""

    token_ids: tuple[int, ...]
    text: str
    finish_reason: str | None = None
    """Set only in the last step."""


class JoinedSteps(NamedTuple):
    """A list of steps as all its IDs, all its text and where each step ends in those.

    A sweep's step lists share their IDs and their text, so this form is quick to send to a worker.
    """

    token_ids: tuple[int, ...]
    text: str
    token_ends: Sequence[int]
    text_ends: Sequence[int]
    finish_reason: str | None

    @classmethod
    def of(cls, steps: Sequence[Step]) -> "JoinedSteps":
        return cls(
            tuple(chain.from_iterable(step.token_ids for step in steps)),
            "".join(step.text for step in steps),
            list(accumulate(len(step.token_ids) for step in steps)),
            list(accumulate(len(step.text) for step in steps)),
            steps[-1].finish_reason if steps else None,
        )

    def split(self) -> list[Step]:
        """A sweep makes tens of thousands of steps, so this runs no Python code for each."""
        ids, text, token_ends, text_ends, finish_reason = self
        id_groups = map(ids.__getitem__, map(slice, [0, *token_ends], token_ends))
        texts = map(text.__getitem__, map(slice, [0, *text_ends], text_ends))
        finishes = [*repeat(None, len(token_ends) - 1), finish_reason]
        return list(map(_new_step, zip(id_groups, texts, finishes, strict=False)))


_new_step = partial(tuple.__new__, Step)


class CallDelta(NamedTuple):
    """One entry of a delta's `tool_calls`."""

    index: int | None  # type: ignore[assignment]  # The API's name for it hides tuple.index.
    id: str | None = None
    name: str | None = None
    arguments: str = ""


class Delta(NamedTuple):
    """What a parser sends the client for one step. It is the same for every dialect."""

    reasoning: str = ""
    content: str = ""
    tool_calls: tuple[CallDelta, ...] = ()


@dataclass(frozen=True)
class ParserContext:
    """All that a parser may know before the first step."""

    request: Mapping[str, Any]
    """The body of the request, in the shape of a chat completion."""
    prompt: str | None = None
    prompt_ids: Sequence[int] = ()
    vocabulary: Sequence[Token] = ()
    """The tokens of the prompt and of the reply, and the model's added tokens."""
    tokenizer: str | None = None
    """The name or folder of the real tokenizer, if the user gave one. Never from a recording."""
    family: str | None = None
    extra_markers: Sequence[str] = ()
    """Markers to add to the stand-in tokenizer, since a parser refuses to start without its own.

    They include no special tokens, because a parser may infer the model's version from those.
    """
    family_definition: "Family | None" = None
    """Only `--parser reference` gets this, since it reads whichever family the reply is in."""


class Detokenizer(NamedTuple):
    """Which tokens an engine leaves out of the text that it gives one parser."""

    skips_special_tokens: bool
    kept_markers: tuple[str, ...] = ()
    """Special tokens that stay in the text even when the others are skipped."""
    kept_stop_tokens: tuple[str, ...] = ()
    """Tokens that stay in the text when they end the reply. Any other stop token is left out."""


MISTRAL_DETOKENIZER = Detokenizer(
    skips_special_tokens=True, kept_markers=("[TOOL_CALLS]", "[ARGS]", "[THINK]", "[/THINK]")
)
"""vLLM's `MistralTokenizer` keeps exactly these special tokens, whatever the request says."""
HARMONY_CALL = "<|call|>"
"""It ends a reply of gpt-oss, but SGLang leaves it in the text, where its tool parser needs it."""


class StepPosition(NamedTuple):
    """Identifies one step in a batch of step lists. Both indexes count from 0."""

    step_list: int
    step: int
    with_changes: bool = True
    """Its trace says which statement changed which attribute. Most of the time goes to that."""


class Crash(NamedTuple):
    """An exception that a parser raised."""

    step: int
    """The index of the step in which it was raised."""
    exception_type: str
    summary: str
    """One line, such as "KeyError: 'name' (my_parser.py, line 6)"."""
    traceback: str


class TracedLine(NamedTuple):
    """One statement of a parser's source that ran in a traced step."""

    path: str
    number: int
    function: str
    depth: int
    """How many of the parser's own functions are further up the call stack."""
    text: str
    returned: str | None = None
    """For a `return` statement, a short repr of the value."""
    call: int = 0
    """Which call of a function it ran in. The step's calls are numbered as they start."""
    changed: tuple[tuple[str, str, str], ...] = ()
    """Each attribute of the parser that the statement changed, with its old and its new repr."""


class Trace(NamedTuple):
    """What `replay --trace` shows of one step."""

    before: dict[str, str]
    """A short repr of each of the parser's attributes before the step, by its dotted name."""
    after: dict[str, str]
    lines: list[TracedLine]


@dataclass
class ParserRun:
    """The result of running a parser on some steps."""

    deltas: list[Delta]
    """One delta for each step, up to a crash."""
    finish_reason: str | None = None
    """The finish reason that the engine's server would send, if the driver can work it out."""
    crash: Crash | None = None
    trace: Trace | None = None
    seconds: float = 0
    """The time spent in building the parser and in its steps."""
    reports_error: bool = False
    """The parser makes its server answer with an error, as it could not read a call."""


class EngineInfo(NamedTuple):
    """An engine's version, and the names of its reasoning parsers and its tool parsers."""

    version: str
    reasoning: Sequence[str]
    tool: Sequence[str]


class ParserNames(NamedTuple):
    """The values of a server's `--reasoning-parser` and `--tool-call-parser`. None means unset."""

    reasoning: str | None
    tool: str | None

    @property
    def spec(self) -> str:
        return f"{self.reasoning or 'none'}+{self.tool or 'none'}" if any(self) else "none"


class Unreplayable(Exception):
    """A parser or its engine cannot be loaded, or cannot be run on this input.

    The message gives the reason in one line, and the caller puts the parser's name before it. An
    exception in one of the parser's steps is different: that is a `Crash`, and becomes a finding.
    """


class ForbiddenReply(Unreplayable):
    """No model can write this reply on this server, because of its grammar or its prompt."""


ForcedCallForm = Literal["markup", "list", "arguments"]
"""What a server makes the model write under a named or required `tool_choice`: its own markup, a
JSON list of calls, or the JSON arguments alone."""


class LiveParser(Protocol):
    """A parser that is reading a reply which is still being generated."""

    def advance(self, steps: Sequence[Step]) -> ParserRun:
        """Parse the next steps, and return the deltas of only those steps."""


class Parser(Protocol):
    """A parser that is ready to run, in this process or in a worker."""

    def detokenizer(self, context: ParserContext) -> Detokenizer:
        """Return which tokens are left out of the text of this parser's steps."""

    def grammar_allows(self, context: ParserContext, token_ids: Sequence[int]) -> bool:
        """Return False if the parser makes its engine use a grammar that forbids this reply."""

    def run(
        self,
        context: ParserContext,
        step_lists: Sequence[Sequence[Step]],
        trace_at: StepPosition | None = None,
    ) -> list[ParserRun]:
        """Parse each step list from a fresh state, and return one run for each.

        The step lists may be the choices of one reply, or one choice under several schedules. They
        come in a batch so that they share the preparation and a single round trip to the worker.
        """

    def run_whole(self, context: ParserContext, reply: Step) -> ParserRun | None:
        """Give a whole reply to the parser's non-streaming path. Return None if it has none."""

    def forced_call_form(self, context: ParserContext) -> ForcedCallForm:
        """The context's request has a named or required `tool_choice`."""

    def start_live(self, context: ParserContext) -> LiveParser: ...


class ParserInstance(Protocol):
    """One parser object, reading one step list.

    It may also have a `reports_error` attribute, which is copied to `ParserRun` after each step.
    """

    traced_object: Any
    """The object whose attributes a trace shows as the parser's state."""
    finish_reason: str | None
    """The value for `ParserRun.finish_reason`. It is read after each step."""

    def step(self, step: Step) -> Delta: ...


class Driver(Protocol):
    """Builds one kind of parser. `InProcessParser` turns a driver into a `Parser`."""

    source_paths: list[str]
    """The files and folders of the parser's own code, which is traced, watched and reloaded."""

    def detokenizer(self, context: ParserContext) -> Detokenizer: ...

    def grammar_allows(self, context: ParserContext, token_ids: Sequence[int]) -> bool:
        """Most parsers have no grammar, so a driver that subclasses this one need not say so."""
        return True

    def prepare(self, context: ParserContext) -> Callable[[], ParserInstance]:
        """Do the work that a whole batch shares, and return a factory of fresh instances."""

    def prepare_whole(self, context: ParserContext) -> Callable[[], ParserInstance] | None:
        """The same for the non-streaming path, if there is one. Its one step is the reply."""
        return None

    def forced_call_form(self, context: ParserContext) -> ForcedCallForm:
        return "markup"
