"""The dialects, and how to tell them apart. Each one's file is imported when it is first used."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, NamedTuple, Protocol, cast

from streamcheck.model.stream import Chunk
from streamcheck.wire.payloads import check_limits, leniently

Decode = Callable[[int, bytes, float | None], Chunk]
"""Makes a chunk of its number, an event's data and its time. Raises ValueError if it cannot."""


class _File(Protocol):
    """What a dialect's file defines."""

    def decoder(self) -> Decode: ...

    def decode_reply(self, body: bytes) -> Chunk: ...

    def as_chat(self, body: Mapping[str, Any]) -> dict[str, Any]: ...


class Dialect(NamedTuple):
    name: str
    title: str
    paths: tuple[str, ...]
    """Its endpoints, from the server's root."""
    finishes: Mapping[str, str] = {}
    """Its own word for each finish reason of chat completions."""

    @property
    def path(self) -> str:
        return self.paths[0]

    @property
    def _file(self) -> _File:
        return cast(_File, import_module(f"streamcheck.wire.{self.name}"))

    def decoder(self) -> Decode:
        """Return a decoder for the events of one stream."""
        return self._file.decoder()

    def decode_reply(self, body: bytes) -> Chunk:
        """Read a non-streamed reply as one chunk."""
        check_limits(body)
        return leniently(self._file.decode_reply, body, 0, None)

    def as_chat(self, body: Mapping[str, Any]) -> dict[str, Any]:
        """Put a request in the shape of chat completions. Fields with no counterpart stay."""
        return self._file.as_chat(body)


DIALECTS = {
    dialect.name: dialect
    for dialect in (
        Dialect("chat", "chat completions", ("/v1/chat/completions",)),
        Dialect("completions", "text completions", ("/v1/completions",)),
        Dialect(
            "responses",
            "OpenAI Responses",
            ("/v1/responses",),
            {"stop": "completed", "tool_calls": "completed", "length": "incomplete"},
        ),
        Dialect(
            "messages",
            "Anthropic Messages",
            ("/v1/messages",),
            {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"},
        ),
        Dialect("ollama", "Ollama's native API", ("/api/chat", "/api/generate")),
    )
}


def dialect_of(event: object) -> Dialect | None:
    """Return the dialect that has this event. An error or a lone usage could be anyone's."""
    match event:
        case {"choices": [{"delta": dict()}, *_]}:
            return DIALECTS["chat"]
        case {"choices": [{"text": str()}, *_]}:
            return DIALECTS["completions"]
        case {"type": str(kind)} if kind.startswith("response."):
            return DIALECTS["responses"]
        case {"type": str(kind)} if kind.startswith(("message_", "content_block_")):
            return DIALECTS["messages"]
        case {"done": bool(), "message": dict()} | {"done": bool(), "response": str()}:
            return DIALECTS["ollama"]
    return None
