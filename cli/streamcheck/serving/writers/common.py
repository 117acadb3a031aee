"""What the dialects' writers share."""

import secrets
from typing import Any, Literal, NamedTuple

import msgspec

from streamcheck.model.output import Output, SentCall

DEFAULT_MODEL = "streamcheck"
Fields = dict[str, Any]
Event = tuple[float, Fields]
"""The seconds after the request at which an event is sent, and its JSON."""


class Wanted(NamedTuple):
    """The form in which the client has asked for the reply."""

    dialect: str
    is_stream: bool
    model: str
    has_usage: bool
    is_plain_text: bool
    """The endpoint completes a prompt, and not a conversation."""


class Block(NamedTuple):
    """A run of reasoning or of content, or one tool call."""

    kind: Literal["reasoning", "content", "call"]
    chunk: int
    fragments: list[tuple[int, str]]
    """Each piece of its text or its arguments, after the number of its chunk."""
    call: SentCall | None = None

    @property
    def text(self) -> str:
        return "".join(text for _, text in self.fragments)


def blocks_of(output: Output) -> list[Block]:
    """Group the deltas into blocks, for the APIs in which only one is open at a time."""
    blocks: list[Block] = []
    calls = list(reversed(output.calls))
    for sent in output.deltas:
        reasoning, content, _ = sent.delta
        for new in (Block("reasoning", sent.chunk, []), Block("content", sent.chunk, [])):
            if text := reasoning if new.kind == "reasoning" else content:
                if not blocks or blocks[-1].kind != new.kind:
                    blocks.append(new)
                blocks[-1].fragments.append((sent.chunk, text))
        while calls and calls[-1].chunk <= sent.chunk:
            call = calls.pop()
            fragments = list(zip(call.arguments.chunks, call.arguments.fragments, strict=True))
            blocks.append(Block("call", call.chunk, fragments, call))
    return blocks


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def as_object(arguments: str) -> object:
    """For the APIs that send arguments as an object. Broken ones stay text, for all to see."""
    try:
        return msgspec.json.decode(arguments or "{}")
    except (ValueError, RecursionError):
        return arguments


def error_body(message: str, dialect: str) -> Fields:
    if dialect == "ollama":
        return {"error": message}
    return {"type": "error", "error": {"type": "api_error", "message": message, "code": 500}}
