"""One reply that is ready to be served."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct, field

from streamcheck.model.output import Output
from streamcheck.model.request import Request

JSON_TYPE = "application/json"


class Write(NamedTuple):
    at: float
    """The seconds after the request at which it is sent, at the recorded pace."""
    data: bytes


class HttpResponse(Struct, frozen=True):
    writes: Sequence[Write]
    content_type: str | None
    is_stream: bool
    status: int | None = 200
    """None if the connection is closed with no response."""
    starts_at: float = 0
    breaks_off: bool = False
    """The connection is closed before the end of the body."""


class Reply(Struct, frozen=True):
    """A reply in no particular dialect."""

    outputs: Sequence[Output]
    times: Mapping[int, float] = field(default_factory=dict)
    """By chunk, the seconds after the request at which it was sent."""
    model: str | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    error: str | None = None
    """The message of an error that ended the reply."""
    reasoning_field: str = "reasoning"
    """Servers disagree on the name of that field in chat completions."""

    def time_of(self, chunk: int) -> float:
        return self.times.get(chunk, 0)

    @property
    def ends_at(self) -> float:
        return max(self.times.values(), default=0)


class Playback(Struct, frozen=True):
    name: str
    request: Request
    dialect: str | None
    """None if no server sent it."""
    reply: Reply
    originals: Sequence[HttpResponse] = ()
    """What the server sent: one response, or a stream and its twin."""

    @property
    def has_times(self) -> bool:
        return bool(self.reply.times) or any(each.starts_at for each in self.originals)


def stream_content_type(dialect: str) -> str:
    return "application/x-ndjson" if dialect == "ollama" else "text/event-stream"
