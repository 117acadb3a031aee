"""A stream, chunk by chunk, with all that is known about how it came to be."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import Literal, NamedTuple

import msgspec

from streamcheck.model.request import Request
from streamcheck.model.tokens import TokenTable
from streamcheck_parsers.boundary import Delta, Token

EndedBy = Literal["server", "client", "network"]
Severity = Literal["error", "warning", "note"]


class Part(msgspec.Struct, frozen=True, gc=False):
    """What one chunk carries for one choice."""

    chunk: int
    choice: int
    delta: Delta
    token_ids: tuple[int, ...] | None = None
    finish_reason: str | None = None
    """In the words of chat completions, whatever the dialect."""
    stop_reason: str | int | None = None
    logprobs: tuple[Token, ...] | None = None
    """The tokens that the logprobs name. The ID is -1 where they give none, and Ollama puts
    U+FFFD in the place of a split character's bytes."""


class Flaw(NamedTuple):
    """What only the dialect can see is wrong with an event. The rule that it names reports it."""

    rule: str
    severity: Severity
    message: str


class Chunk(msgspec.Struct, frozen=True, gc=False):
    number: int
    parts: tuple[Part, ...] = ()
    at: float | None = None
    """Seconds since the request was sent."""
    error: str | None = None
    """The message of an error event."""
    unreadable: str | None = None
    """Why the event could not be decoded."""
    completion_tokens: int | None = None
    model: str | None = None
    prompt_ids: Sequence[int] | None = None
    raw: bytes = b""
    """The event's data, as it was sent."""
    opens: bool = False
    """It is how a stream begins: it gives the role, for example."""
    closes: bool = False
    """It is the event that must end a Responses or Messages stream."""
    late_ids: Sequence[Sequence[int]] | None = None
    """All the IDs of each choice."""
    flaws: tuple[Flaw, ...] = ()
    reasoning_tokens: int | None = None
    other_output: bool = False
    """It has output that is in no channel, such as audio or a call that the server runs itself."""


class Ending(NamedTuple):
    by: EndedBy
    detail: str = ""


class Local(NamedTuple):
    """The stream came straight from an engine: each part's content is a true step's text."""

    prompt_ids: Sequence[int]
    skips_special_tokens: bool
    model: str | None
    what_if: str | None = None
    """Set if no engine made the steps: what they are instead, such as a saved what-if."""


@dataclass(repr=False)
class Stream:
    """A loaded stream. Pass it to `check` or `replay`; only `source` is public."""

    source: str
    chunks: list[Chunk]
    request: Request
    tokens: TokenTable = field(default_factory=TokenTable)
    recorded: bool = False
    """A recording holds all that arrived. A saved stream may be an excerpt."""
    ending: Ending | None = None
    server_version: str | None = None
    server_parser: str | None = None
    rendered_ids: Sequence[int] = ()
    """The prompt, as the server's own endpoints gave it."""
    local: Local | None = None
    tokenizer: str | None = None
    """The tokenizer that the user named for it."""
    written_as: tuple[str, str] | None = None
    """If we made its prompt and tokens up: in which family's format, and why in that one."""
    twin: Chunk | None = None
    """The non-streamed reply, as if it were one chunk."""
    dialect: str = "chat"
    """A key of `wire.DIALECTS`. The request is in the shape of chat completions all the same."""
    excerpt: bool = False
    """It is a saved stream that lacks its beginning or its middle. What is missing from it, such
    as a call's name or the start of its arguments, proves no fault."""
    only_deltas: bool = False
    """Someone printed just the deltas, which have no place for a finish reason."""
    lines_passed_over: int = 0
    """The lines of the file, or of a recorded body, that hold no part of the stream."""
    sent_done: bool = False
    """It has the `[DONE]` that ends a stream of completions."""

    def __repr__(self) -> str:
        return f"<Stream {self.source!r}, {len(self.chunks)} chunks>"

    @cached_property
    def choices(self) -> dict[int, list[Part]]:
        """Each choice's parts. A stream that died before its first still has choice 0."""
        choices: dict[int, list[Part]] = {}
        for chunk in self.chunks:
            for part in chunk.parts:
                choices.setdefault(part.choice, []).append(part)
        return dict(sorted(choices.items())) or {0: []}

    @cached_property
    def model(self) -> str | None:
        if self.local:
            return self.local.model
        return next((chunk.model for chunk in self.chunks if chunk.model), None)

    @cached_property
    def prompt_ids(self) -> Sequence[int]:
        if self.local:
            return self.local.prompt_ids
        return next(
            (chunk.prompt_ids for chunk in self.chunks if chunk.prompt_ids), self.rendered_ids
        )

    @cached_property
    def prompt(self) -> str | None:
        known = self.prompt_ids and self.prompt_ids[-1] in self.tokens.by_id
        return self.tokens.decode(self.prompt_ids) if known else None

    @cached_property
    def late_ids(self) -> dict[int, tuple[int, ...]]:
        """Each choice's IDs, if they came all at the end, as SGLang's do."""
        late = next((c.late_ids for c in reversed(self.chunks[-8:]) if c.late_ids), ())
        return {index: tuple(ids) for index, ids in enumerate(late) if ids}

    @cached_property
    def completion_tokens(self) -> int | None:
        """The usage's count for all choices together, if it was sent after they had ended."""
        for chunk in reversed(self.chunks):
            if chunk.completion_tokens is not None:
                # With several choices, a count beside a delta is that choice's alone.
                alone = len(self.choices) == 1 or not chunk.parts
                return chunk.completion_tokens if alone else None
            if any(part.token_ids for part in chunk.parts):
                break
        return None

    @cached_property
    def reasoning_tokens(self) -> int:
        """How many of those the usage puts down to reasoning, which a server may keep to itself."""
        return max((chunk.reasoning_tokens or 0 for chunk in self.chunks[-8:]), default=0)

    @cached_property
    def has_other_output(self) -> bool:
        return any(chunk.other_output for chunk in self.chunks)

    @cached_property
    def troubled(self) -> list[Chunk]:
        """The chunks that are errors, cannot be read or have flaws."""
        return [c for c in self.chunks if c.flaws or c.unreadable or c.error is not None]

    @cached_property
    def flaws(self) -> dict[str, list[tuple[int, Flaw]]]:
        """For each rule, its flaws and their chunks."""
        flaws: dict[str, list[tuple[int, Flaw]]] = {}
        for chunk in self.troubled:
            for flaw in chunk.flaws:
                flaws.setdefault(flaw.rule, []).append((chunk.number, flaw))
        return flaws

    @cached_property
    def failed(self) -> bool:
        return any(chunk.error is not None for chunk in self.troubled)

    def ids_of(self, choice: int) -> tuple[int, ...]:
        """Return a choice's IDs, whether they came with its chunks or at the end."""
        return self._early_ids[choice] or self.late_ids.get(choice, ())

    @cached_property
    def _early_ids(self) -> dict[int, tuple[int, ...]]:
        return {
            index: tuple(chain.from_iterable(filter(None, map(attrgetter("token_ids"), parts))))
            for index, parts in self.choices.items()
        }

    def is_first(self, choice: int) -> bool:
        """What concerns the whole stream is said once, of its first choice."""
        return choice == next(iter(self.choices))

    @cached_property
    def output_ids(self) -> list[int]:
        return list(chain.from_iterable(self._early_ids.values()))

    @cached_property
    def generated(self) -> str:
        """The text of those IDs."""
        return self.tokens.decode(self.output_ids)
