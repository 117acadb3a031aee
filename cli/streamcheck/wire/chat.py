"""OpenAI's chat completions, with the fields that vLLM adds."""

import json
from typing import Any

import msgspec

from streamcheck.model.stream import Chunk, Part
from streamcheck.wire.sse import DONE, Event, EventReader
from streamcheck_parsers.boundary import CallDelta, Delta


class _Function(msgspec.Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _Call(msgspec.Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Message(msgspec.Struct, gc=False):
    reasoning: str | None = None
    reasoning_content: str | None = None
    content: str | list[dict[str, Any]] | None = None
    tool_calls: list[_Call] | None = None


class _Choice(msgspec.Struct, gc=False):
    index: int | None = None
    delta: _Message | None = None
    message: _Message | None = None
    token_ids: tuple[int, ...] | None = None
    finish_reason: str | None = None
    stop_reason: str | int | None = None


class _Usage(msgspec.Struct, gc=False):
    completion_tokens: int | None = None


class _Event(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    model: str | None = None
    usage: _Usage | None = None
    prompt_token_ids: list[int] | None = None
    error: Any = None
    object: str | None = None


_DECODER = msgspec.json.Decoder(_Event)
_EMPTY = Delta()


class ChatReader:
    """Turns a response's bytes into numbered chunks as they arrive."""

    def __init__(self) -> None:
        self._events = EventReader()
        self._count = 0
        self.first_event: bytes | None = None
        self.is_chat = False
        """Some event was a chat-completions chunk, or an error."""

    def feed(self, data: bytes, at: float | None = None) -> list[Chunk]:
        return self._chunks(self._events.feed(data), at)

    def finish(self, at: float | None = None) -> list[Chunk]:
        return self._chunks(self._events.finish(), at)

    def _chunks(self, events: list[Event], at: float | None) -> list[Chunk]:
        chunks = []
        for event in events:
            if event.data != DONE:
                self._count += 1
                self.first_event = self.first_event or event.data
                chunks.append(self._chunk(event, at))
        return chunks

    def _chunk(self, event: Event, at: float | None) -> Chunk:
        number = self._count
        if event.name == b"error":
            self.is_chat = True
            return Chunk(number, at=at, error=error_message(event.data), raw=event.data)
        try:
            decoded = _DECODER.decode(event.data)
        except (ValueError, RecursionError) as error:
            return Chunk(number, at=at, unreadable=str(error), raw=event.data)
        failed = bool(decoded.error) or decoded.object == "error"
        if not self.is_chat:
            self.is_chat = failed or any(choice.delta for choice in decoded.choices or ())
        parts = tuple([_part(number, choice, choice.delta) for choice in decoded.choices or ()])
        return Chunk(
            number,
            parts,
            at,
            error_message(event.data) if failed else None,
            None,
            decoded.usage.completion_tokens if decoded.usage else None,
            decoded.model,
            decoded.prompt_token_ids,
            event.data,
        )


def decode_reply(body: bytes) -> Chunk:
    """Read a non-streamed reply as one chunk."""
    try:
        decoded = _DECODER.decode(body)
    except (ValueError, RecursionError) as error:
        return Chunk(0, unreadable=str(error))
    for choice in decoded.choices or ():
        for index, call in enumerate((choice.message and choice.message.tool_calls) or ()):
            call.index = index
    return Chunk(0, tuple(_part(0, choice, choice.message) for choice in decoded.choices or ()))


def error_message(body: bytes) -> str:
    """Find the words in an error body, in the shapes that servers use."""
    try:
        decoded = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        decoded = None
    match decoded:
        case (
            {"error": {"message": str(message)}}
            | {"error": str(message)}
            | {"message": str(message)}
            | {"detail": str(message)}
        ):
            return " ".join(message.split())
    return " ".join(body.decode(errors="replace").split())


def encode_delta(delta: Delta) -> dict[str, Any]:
    """Write a delta in this dialect's shape, without its empty fields."""
    encoded: dict[str, Any] = {
        "reasoning": delta.reasoning,
        "content": delta.content,
        "tool_calls": [_encode_call(call) for call in delta.tool_calls],
    }
    return {key: value for key, value in encoded.items() if value}


def _encode_call(call: CallDelta) -> dict[str, Any]:
    identity = {"id": call.id, "type": "function"} if call.id else {}
    name = {"name": call.name} if call.name else {}
    return {"index": call.index, **identity, "function": {**name, "arguments": call.arguments}}


def _part(number: int, choice: _Choice, message: _Message | None) -> Part:
    delta = _delta(message) if message else _EMPTY
    finish_reason = choice.finish_reason or None
    return Part(
        number, choice.index or 0, delta, choice.token_ids, finish_reason, choice.stop_reason
    )


def _delta(message: _Message) -> Delta:
    # A server that sends both reasoning fields sends the same text in each.
    reasoning = message.reasoning or message.reasoning_content or ""
    content = message.content or ""
    if not isinstance(content, str):
        reasoning += "".join(_text(part.get("thinking")) for part in content)
        content = _text(content)
    calls = tuple(map(_call, message.tool_calls)) if message.tool_calls else ()
    return Delta(reasoning, content, calls)


def _text(value: object) -> str:
    """Read text that is given as a string or as a list of typed parts."""
    match value:
        case str(text) | {"text": str(text)}:
            return text
        case [*parts]:
            return "".join(map(_text, parts))
    return ""


def _call(call: _Call) -> CallDelta:
    function = call.function or _Function()
    arguments = "" if function.arguments is None else function.arguments
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return CallDelta(call.index, call.id or None, function.name or None, arguments)
