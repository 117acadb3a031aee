"""Lists the dialects, which are the APIs that a stream can be in, and detects them from an event.

A dialect's module is imported when it is first used, to keep start-up short.
"""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, NamedTuple, Protocol, cast

from streamcheck.model.stream import Chunk
from streamcheck.wire.payloads import decode_with_repair, enforce_size_and_depth_limits

EventDecoder = Callable[[int, bytes, float | None], Chunk]
"""Takes a chunk number, an event's data and its arrival time, and returns the chunk. It raises
ValueError if the data is not strict JSON of the expected shape."""


class _DialectModule(Protocol):
    """The functions that each dialect's module defines. `Dialect` documents them."""

    def decoder(self) -> EventDecoder: ...

    def decode_reply(self, body: bytes) -> Chunk: ...

    def as_chat(self, body: Mapping[str, Any]) -> dict[str, Any]: ...


class Dialect(NamedTuple):
    name: str
    """The name in flags and recordings, which is also the name of the dialect's module."""
    title: str
    """The name that is shown to people."""
    paths: tuple[str, ...]
    """The API's endpoints, relative to the server's root."""
    finishes: Mapping[str, str] = {}
    """Maps a finish reason of chat completions to this API's name for it, where they differ."""

    @property
    def path(self) -> str:
        return self.paths[0]

    @property
    def _module(self) -> _DialectModule:
        return cast(_DialectModule, import_module(f"streamcheck.wire.{self.name}"))

    def decoder(self) -> EventDecoder:
        """Return a decoder for the events of one stream. It may keep state between events."""
        return self._module.decoder()

    def decode_reply(self, body: bytes) -> Chunk:
        """Decode a non-streamed reply as one chunk, which has the number 0."""
        enforce_size_and_depth_limits(body)
        return decode_with_repair(self._module.decode_reply, body, number=0, at=None)

    def as_chat(self, body: Mapping[str, Any]) -> dict[str, Any]:
        """Convert a request to the shape of chat completions. Other fields are kept as they are."""
        return self._module.as_chat(body)


DIALECTS = {
    dialect.name: dialect
    for dialect in (
        Dialect("chat", "chat completions", ("/v1/chat/completions",)),
        Dialect("completions", "text completions", ("/v1/completions",)),
        Dialect(
            "responses",
            "OpenAI Responses",
            ("/v1/responses",),
            finishes={"stop": "completed", "tool_calls": "completed", "length": "incomplete"},
        ),
        Dialect(
            "messages",
            "Anthropic Messages",
            ("/v1/messages",),
            finishes={"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"},
        ),
        Dialect("ollama", "Ollama's native API", ("/api/chat", "/api/generate")),
    )
}


def dialect_of(event: object) -> Dialect | None:
    """Return the dialect of a parsed event, or None if the event does not show it.

    An error, or a chunk that has only the usage, looks the same in several dialects.
    """
    match event:
        case {"choices": [{"delta": dict()}, *_]}:
            return DIALECTS["chat"]
        case {"choices": [{"text": str()}, *_]}:
            return DIALECTS["completions"]
        case {"type": str(event_type)} if event_type.startswith("response."):
            return DIALECTS["responses"]
        case {"type": str(event_type)} if event_type.startswith(("message_", "content_block_")):
            return DIALECTS["messages"]
        case {"done": bool(), "message": dict()} | {"done": bool(), "response": str()}:
            return DIALECTS["ollama"]
    return None


def dialect_of_reply(body: object) -> Dialect | None:
    """Return the dialect of a parsed non-streamed reply, or None if it is not one.

    In text completions and in Ollama's API, a reply has the shape of a stream's last event. So
    such an event is a reply only if it stands alone.
    """
    match body:
        case {"choices": [{"message": dict()} as choice, *_]} if not choice.get("delta"):
            return DIALECTS["chat"]
        case {"choices": [{"text": str(), "finish_reason": str()}, *_], "usage": dict()}:
            return DIALECTS["completions"]
        case {"content": list(), "stop_reason": _}:
            return DIALECTS["messages"]
        case {"object": "response", "output": list()} | {"output": [{"type": str()}, *_]}:
            return DIALECTS["responses"]
        case {"done": True, "message": dict()} | {"done": True, "response": str()}:
            return DIALECTS["ollama"]
    return None
