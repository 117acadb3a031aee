"""One class for each kind of line. Readers pass over kinds and fields that they do not know."""

from datetime import UTC, datetime
from typing import Any

import msgspec

from streamcheck.model.stream import EndedBy

FORMAT = 1


class Header(msgspec.Struct, omit_defaults=True, tag="streamcheck"):
    format: int
    dialect: str
    created: str | None = None
    writer: str | None = None
    url: str | None = None
    server_version: str | None = None
    server_parser: str | None = None
    model: str | None = None
    what_if: str | None = None


def new_header(dialect: str = "chat", **known: str | None) -> Header:
    from importlib.metadata import version

    created = datetime.now(UTC).isoformat(timespec="seconds")
    return Header(FORMAT, dialect, created, f"streamcheck {version('llm-streamcheck')}", **known)


class RequestBody(msgspec.Struct, omit_defaults=True, tag="request"):
    body: dict[str, Any]


class Bytes(msgspec.Struct, omit_defaults=True, gc=False):
    """Bytes are kept as text where they are UTF-8, so that the file can be read and searched."""

    text: str | None = None
    base64: bytes | None = None

    @property
    def data(self) -> bytes:
        return self.base64 or (self.text or "").encode()


def as_bytes(data: bytes) -> dict[str, Any]:
    """Return the fields that hold these bytes."""
    try:
        return {"text": data.decode()}
    except UnicodeDecodeError:
        return {"base64": data}


class Wire(Bytes, tag="wire", kw_only=True):
    at: float


class TokenEntry(Bytes, kw_only=True):
    id: int
    added: bool = False
    special: bool = False


class Tokens(msgspec.Struct, omit_defaults=True, tag="tokens"):
    source: str
    tokens: list[TokenEntry]


class Prompt(msgspec.Struct, omit_defaults=True, tag="prompt"):
    """Starts the steps of a local engine."""

    token_ids: list[int]
    skip_special_tokens: bool


class Rendered(msgspec.Struct, tag="rendered"):
    """The prompt's IDs as the server's own endpoints give them, where its stream does not."""

    token_ids: list[int]


class StepRecord(msgspec.Struct, omit_defaults=True, tag="step"):
    at: float
    token_ids: tuple[int, ...]
    text: str
    choice: int = 0
    finish_reason: str | None = None
    stop_reason: str | int | None = None


class Twin(Bytes, tag="twin"):
    pass


class End(msgspec.Struct, omit_defaults=True, tag="end"):
    by: EndedBy
    at: float
    detail: str = ""


AnyRecord = Header | RequestBody | Wire | Prompt | Rendered | StepRecord | Tokens | Twin | End
