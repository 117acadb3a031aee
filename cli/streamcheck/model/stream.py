"""What a server sent over the wire, decoded from whichever dialect it was in."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from msgspec import Struct, field

from streamcheck.model.finding import Finding
from streamcheck.model.model_family import ModelFamily
from streamcheck.model.request import Request
from streamcheck.model.tokens import Prompt, TokenTable, UserTokenizer
from streamcheck_parsers.boundary import Delta, Token

EndedBy = Literal["server", "client", "network"]

Form = Literal["chunks", "choices", "deltas", "vLLM's log", "reply", "part of a reply", "error"]
"""What a file had of a reply. The first four are streams, and the others were not streamed."""

_TRAILING_CHUNKS = 8
"""The usage and SGLang's token IDs come within this many chunks of the end."""


class ChunkChoice(Struct, frozen=True, gc=False):
    """One entry of a chunk's `choices`: a delta, and what came with it."""

    chunk: int
    choice: int
    delta: Delta
    token_ids: tuple[int, ...] | None = None
    finish_reason: str | None = None
    """As chat completions would name it, whatever the dialect."""
    stop_reason: str | int | None = None
    logprobs: tuple[Token, ...] | None = None
    """The tokens that the logprobs name. The ID is -1 where the server gives none. Ollama gives
    U+FFFD in place of the bytes of a split character."""
    native_finish_reason: str | None = None
    """The server's own word for `finish_reason`, such as "server_timeout" for "error"."""
    is_refusal: bool = False
    """The server marks this delta's content as a refusal to answer."""


class Chunk(Struct, frozen=True, gc=False):
    """One data event of a stream."""

    number: int
    """Chunks are counted from 1."""
    choices: tuple[ChunkChoice, ...] = ()
    at: float | None = None
    """Seconds since the request was sent."""
    raw: bytes = b""
    """The event's data, as it was sent. See `wire/forgetting.py` for when it is empty."""
    model: str | None = None
    error: str | None = None
    """The server's message, if this is an error event."""
    unreadable: str | None = None
    """Why the event could not be decoded, if it could not."""
    completion_tokens: int | None = None
    reasoning_tokens: int | None = None
    prompt_ids: Sequence[int] | None = None
    final_ids: Sequence[Sequence[int]] | None = None
    """All the token IDs of each choice, as SGLang sends them at the end."""
    opens_stream: bool = False
    """It has what only the start of a stream has, such as the role."""
    closes_stream: bool = False
    """It is the event that must end a Responses or Messages stream."""
    closed_call: int | None = None
    """The position among the tool calls of one whose block this event closes."""
    has_other_output: bool = False
    """It has output that is in no channel, such as audio or a tool that the server runs itself."""
    has_reasoning_block: bool = False
    """It shows that the model reasoned, even if the server keeps the text of that to itself."""
    precedes_answer: bool = False
    """Any content before it was a remark on the way, such as "I will search", not the answer."""
    findings: tuple[Finding, ...] = ()
    """Problems that only the dialect's decoder can see, such as events in the wrong order."""


class Ending(NamedTuple):
    """Who ended a recorded stream, and why."""

    by: EndedBy
    detail: str = ""


class ResponseHead(NamedTuple):
    """What a recording keeps of an HTTP response, apart from its body."""

    status: int
    content_type: str | None = None


class Position(NamedTuple):
    """Which of a file's streams this is, counted from 1."""

    number: int = 1
    total: int = 1

    def __str__(self) -> str:
        """Return the words that follow the file's name, of which a single stream needs none."""
        return f" (stream {self.number} of {self.total})" if self.total > 1 else ""


class LoggedOutput(NamedTuple):
    """What the model generated for a stream, as the server's log has it."""

    text: str
    prompt: str | None = None


class Stream(Struct, frozen=True, dict=True):
    """A server's streamed reply, with its request. In the Python API only `source` is public."""

    source: str
    """The name of the file or the sample."""
    chunks: Sequence[Chunk]
    request: Request
    """In the shape of chat completions, whatever the dialect."""
    token_table: TokenTable = field(default_factory=TokenTable)
    tokenizer: UserTokenizer | None = None
    dialect: str = "chat"
    """A key of `wire.DIALECTS`."""
    sent_done: bool = False
    """The server sent the `[DONE]` that ends a stream of completions."""
    twin: Chunk | None = None
    """The non-streamed reply to the same request, decoded as one chunk."""
    model_family: ModelFamily | None = None
    """The family that was recorded with it, or that it was loaded with."""

    # Only a recording, which `capture` or `proxy` wrote, has these.
    is_recording: bool = False
    """A recording holds all that arrived, while a saved or pasted stream may be incomplete."""
    recorded_by: str | None = None
    """The command, "capture" or "proxy". The recordings of early releases may not say."""
    added_fields: Sequence[str] = ()
    """The fields that `proxy --token-ids` added to the request. They are not in `request`."""
    url: str | None = None
    created: str | None = None
    """When it was recorded, in ISO 8601."""
    http: ResponseHead | None = None
    ending: Ending | None = None
    duration: float | None = None
    """The seconds from sending the request to the end of the response."""
    server_version: str | None = None
    server_parser: str | None = None
    """The `--server-parser` that was given when it was recorded."""
    rendered_prompt_ids: Sequence[int] = ()
    """The prompt from the server's own endpoints, for a server that does not stream it."""

    # These describe how a saved or pasted stream was read.
    is_excerpt: bool = False
    """Its beginning or its middle is missing, so that something absent proves no fault."""
    has_gap: bool = False
    """Something is missing from its middle, so that even a text's own fragments may not fit."""
    form: Form = "chunks"
    position: Position = Position()
    unchecked: Mapping[str, str] = field(default_factory=dict)
    """Maps each rule that cannot judge this form to the reason."""
    pasted_twin: "Stream | None" = None
    """The non-streamed reply that came in the same text, which is checked by itself too."""
    logged: LoggedOutput | None = None
    has_logged_tokens: bool = False
    """The chunks' token IDs are not the server's, but come from tokenizing `logged`."""
    unread_lines: Sequence[int] = ()
    """The lines of the file that look like evidence and were not understood, counted from 1."""
    launched_server: str | None = None
    """The server whose command line is in the same paste, if there is just one."""
    unread_responses: int = 0
    """How many responses in a cassette or a HAR file were not understood."""
    ignored_lines: int = 0
    """How many lines of the file, or of a recorded body, are no part of the stream."""

    def __repr__(self) -> str:
        return f"<Stream {self.source!r}, {len(self.chunks)} chunks>"

    @property
    def is_streamed(self) -> bool:
        return self.form not in ("reply", "part of a reply", "error")

    @property
    def error_status(self) -> int | None:
        """The status of a recorded HTTP error."""
        return self.http.status if self.http and self.form == "error" else None

    @cached_property
    def by_choice(self) -> Mapping[int, Sequence[ChunkChoice]]:
        """What each choice got, in order. A stream with no choice at all has an empty choice 0."""
        return group_by_choice([sent for chunk in self.chunks for sent in chunk.choices])

    @cached_property
    def model(self) -> str | None:
        return next((chunk.model for chunk in self.chunks if chunk.model), None)

    @cached_property
    def prompt_ids(self) -> Sequence[int]:
        streamed = (chunk.prompt_ids for chunk in self.chunks if chunk.prompt_ids)
        return next(streamed, self.rendered_prompt_ids)

    @cached_property
    def prompt(self) -> Prompt:
        return self.token_table.decode_prompt(self.prompt_ids)

    @cached_property
    def chunk_ids(self) -> Mapping[int, tuple[int, ...]]:
        """Each choice's token IDs, as far as they came in its chunks."""
        return {choice: joined_token_ids(sent) for choice, sent in self.by_choice.items()}

    @cached_property
    def final_ids(self) -> Mapping[int, tuple[int, ...]]:
        """Each choice's token IDs, if they all came at the end."""
        trailing = reversed(self.chunks[-_TRAILING_CHUNKS:])
        final = next((chunk.final_ids for chunk in trailing if chunk.final_ids), ())
        return {choice: tuple(ids) for choice, ids in enumerate(final) if ids}

    def token_ids(self, choice: int) -> tuple[int, ...]:
        """Return a choice's token IDs, whether they came in its chunks or at the end."""
        return self.chunk_ids[choice] or self.final_ids.get(choice, ())

    @cached_property
    def completion_tokens(self) -> int | None:
        """The usage's count for all choices together, if it was sent after the last token."""
        for chunk in reversed(self.chunks):
            if chunk.completion_tokens is not None:
                # With several choices, a count that comes with a delta is that choice's alone.
                is_total = len(self.by_choice) == 1 or not chunk.choices
                return chunk.completion_tokens if is_total else None
            if any(sent.token_ids for sent in chunk.choices):
                break
        return None

    @cached_property
    def reasoning_tokens(self) -> int:
        """The usage's count of reasoning tokens, which a server may count without sending them."""
        trailing = self.chunks[-_TRAILING_CHUNKS:]
        return max((chunk.reasoning_tokens or 0 for chunk in trailing), default=0)

    @cached_property
    def has_other_output(self) -> bool:
        return any(chunk.has_other_output for chunk in self._unusual_chunks)

    @cached_property
    def has_reasoning_block(self) -> bool:
        return any(chunk.has_reasoning_block for chunk in self._unusual_chunks)

    @cached_property
    def answer_start(self) -> int:
        """The number of the chunk from which the content is the final answer."""
        return next((chunk.number for chunk in reversed(self.chunks) if chunk.precedes_answer), 0)

    @cached_property
    def problem_chunks(self) -> Sequence[Chunk]:
        """The chunks that are errors, cannot be read, or have findings from the decoder."""
        unusual = self._unusual_chunks
        return [c for c in unusual if c.findings or c.unreadable or c.error is not None]

    @cached_property
    def _unusual_chunks(self) -> Sequence[Chunk]:
        """Several rules look for these, and one pass over a long stream serves them all."""
        return [
            c
            for c in self.chunks
            if c.findings
            or c.unreadable
            or c.error is not None
            or c.has_other_output
            or c.has_reasoning_block
        ]

    @cached_property
    def has_error_event(self) -> bool:
        return any(chunk.error is not None for chunk in self.problem_chunks)

    @property
    def first_unreadable(self) -> Chunk | None:
        return next((chunk for chunk in self.problem_chunks if chunk.unreadable), None)

    def decoder_findings(self, rule: str) -> list[Finding]:
        """Return what the dialect's decoder found for this rule."""
        return [f for chunk in self.problem_chunks for f in chunk.findings if f.rule == rule]


def group_by_choice(entries: list[ChunkChoice]) -> dict[int, list[ChunkChoice]]:
    if not [entry for entry in entries if entry.choice]:
        return {0: entries}
    groups = defaultdict(list)
    for entry in entries:
        groups[entry.choice].append(entry)
    return dict(sorted(groups.items()))


def joined_token_ids(entries: Iterable[ChunkChoice]) -> tuple[int, ...]:
    return tuple([token_id for entry in entries for token_id in entry.token_ids or ()])
