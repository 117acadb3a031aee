"""The records of a recording. Each line is one record, and each class's `tag` is its `type`.

A reader ignores types and fields that it does not know, so adding one needs no new format version.
In every record, `at` is the number of seconds since the request was sent.
"""

from datetime import UTC, datetime
from functools import cache
from typing import Any

import msgspec

from streamcheck.model.stream import EndedBy

FORMAT = 2
"""The newest format version. It goes up only if an older reader would misread a newer file."""
STREAM_FORMAT = 1
"""Format 2 added `Reply` and `Refusal`. A file with neither stays readable by older releases."""


class Header(msgspec.Struct, omit_defaults=True, tag="streamcheck"):
    """The first line of a recording."""

    format: int
    dialect: str
    created: str | None = None
    writer: str | None = None
    """The release of streamcheck that wrote the file."""
    url: str | None = None
    server_version: str | None = None
    server_parser: str | None = None
    """The value of `--server-parser`."""
    model: str | None = None
    what_if: str | None = None
    """If the file holds simulated steps, the description of their schedule."""
    command: str | None = None
    """The command that recorded the exchange: "capture" or "proxy"."""


@cache
def writer_name() -> str:
    from importlib.metadata import version

    return f"streamcheck {version('llm-streamcheck')}"


def new_header(dialect: str = "chat", *, is_stream: bool = True, **fields: str | None) -> Header:
    """Return a header with the format, the current time and release, and these other fields."""
    created = datetime.now(UTC).isoformat(timespec="seconds")
    version = STREAM_FORMAT if is_stream else FORMAT
    return Header(version, dialect, created=created, writer=writer_name(), **fields)


class RequestBody(msgspec.Struct, omit_defaults=True, tag="request"):
    """The request that the server accepted, in the header's dialect."""

    body: dict[str, Any]
    added: list[str] = []
    """The fields of `body` that the proxy added. The stream is not judged by them."""


class Response(msgspec.Struct, omit_defaults=True, tag="response"):
    """The head of the HTTP response. No other header is kept, since any might hold a key."""

    status: int
    at: float
    content_type: str | None = None


class Bytes(msgspec.Struct, omit_defaults=True, gc=False):
    """The base of the records that hold bytes.

    Valid UTF-8 is stored in `text`, so that people can read and search the file. Any other bytes
    are stored in `base64`, which msgspec encodes and decodes.
    """

    text: str | None = None
    base64: bytes | None = None

    @property
    def data(self) -> bytes:
        return self.base64 or (self.text or "").encode()


def as_bytes(data: bytes) -> dict[str, Any]:
    """Return the keyword argument, `text` or `base64`, that stores this data in a record."""
    try:
        return {"text": data.decode()}
    except UnicodeDecodeError:
        return {"base64": data}


class Wire(Bytes, tag="wire", kw_only=True):
    """One read of the response's body. An event may span several reads."""

    at: float


class TokenEntry(Bytes, kw_only=True):
    id: int
    added: bool = False
    special: bool = False


class Tokens(msgspec.Struct, omit_defaults=True, tag="tokens"):
    """Some entries of the token table, which gives the bytes of each token ID."""

    source: str
    """Where the bytes came from, such as a tokenizer."""
    tokens: list[TokenEntry]


class Prompt(msgspec.Struct, omit_defaults=True, tag="prompt"):
    """The prompt of a recording that holds steps. It comes before the first step."""

    token_ids: list[int]
    skip_special_tokens: bool


class Rendered(msgspec.Struct, tag="rendered"):
    """The rendered prompt's IDs, fetched from a server that does not send them in its stream."""

    token_ids: list[int]


class FamilyRecord(msgspec.Struct, omit_defaults=True, tag="family"):
    """The model's family, if it was named with `--family` or no built-in family fits."""

    definition: dict[str, Any]
    """It has the keys of a family file."""
    given: bool = False
    """It came from `--family`, and was not learned unasked."""


class StepRecord(msgspec.Struct, omit_defaults=True, tag="step"):
    """One step of a local engine or of a saved what-if."""

    at: float
    token_ids: tuple[int, ...]
    text: str
    choice: int = 0
    finish_reason: str | None = None
    stop_reason: str | int | None = None


class Twin(Bytes, tag="twin"):
    """The body of the non-streamed reply to the same request."""


class Reply(Bytes, tag="reply", kw_only=True):
    """The body of a successful response that was not streamed."""

    at: float


class Refusal(Bytes, tag="refusal", kw_only=True):
    """The body of an HTTP error, which came in place of the stream."""

    status: int


class End(msgspec.Struct, omit_defaults=True, tag="end"):
    """Who ended the stream. A recording has no such record if its process was killed."""

    by: EndedBy
    at: float
    detail: str = ""


AnyRecord = (
    Header
    | RequestBody
    | Response
    | Wire
    | Reply
    | Prompt
    | Rendered
    | StepRecord
    | Tokens
    | FamilyRecord
    | Twin
    | Refusal
    | End
)
