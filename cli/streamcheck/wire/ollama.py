"""Ollama's native lines, from /api/chat and /api/generate."""

from collections.abc import Mapping
from typing import Any

import msgspec

from streamcheck.model.stream import Chunk, ChunkChoice
from streamcheck.wire.dialects import Decode
from streamcheck.wire.payloads import NO_ID, Logprob, arguments_text, error_message, logprob_tokens
from streamcheck.wire.requests import renamed, set_thinking
from streamcheck_parsers.boundary import CallDelta, Delta


class _Function(msgspec.Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _Call(msgspec.Struct, gc=False):
    function: _Function
    id: str | None = None


class _Message(msgspec.Struct, gc=False):
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[_Call] | None = None


class _Line(msgspec.Struct, gc=False):
    model: str | None = None
    message: _Message | None = None
    response: str | None = None
    thinking: str | None = None
    logprobs: list[Logprob] | None = None
    done: bool | None = None
    done_reason: str | None = None
    eval_count: int | None = None
    error: Any = None


_read = msgspec.json.Decoder(_Line).decode


class _Decoder:
    def __init__(self) -> None:
        self._calls = 0
        self._open = False

    def __call__(self, number: int, data: bytes, at: float | None) -> Chunk:
        line = _read(data)
        if line.error:
            return Chunk(number, at=at, error=error_message(data), raw=data)
        message = line.message or _Message(line.response, line.thinking)
        # Each call comes whole, and older releases give it neither an index nor an ID.
        calls = tuple(
            CallDelta(index, call.id or NO_ID, call.function.name or None, _arguments(call))
            for index, call in enumerate(message.tool_calls or (), self._calls)
        )
        part = ChunkChoice(
            number,
            0,
            Delta(message.thinking or "", message.content or "", calls),
            finish_reason=(line.done_reason or "stop") if line.done else None,
            logprobs=logprob_tokens(line.logprobs or ()) or None,
        )
        self._calls += len(calls)
        opens, self._open = not self._open, not line.done
        return Chunk(
            number,
            (part,),
            at,
            raw=data,
            model=line.model,
            completion_tokens=line.eval_count,
            opens_stream=opens,
        )


def _arguments(call: _Call) -> str:
    return arguments_text(call.function.arguments) or "{}"


def decoder() -> Decode:
    return _Decoder()


def decode_reply(body: bytes) -> Chunk:
    return _Decoder()(0, body, None)


def as_chat(body: Mapping[str, Any]) -> dict[str, Any]:
    chat = dict(body)
    if isinstance(options := chat.pop("options", None), dict):
        chat |= renamed(options, num_predict="max_tokens")
    if isinstance(limit := chat.get("max_tokens"), int) and limit < 0:  # That means no limit.
        del chat["max_tokens"]
    if "messages" not in chat and "prompt" in chat:
        said = {"system": chat.pop("system", None), "user": chat.pop("prompt")}
        chat["messages"] = [{"role": role, "content": text} for role, text in said.items() if text]
    if (think := chat.pop("think", None)) is not None:
        set_thinking(chat, bool(think))
    match chat.pop("format", None):
        case "json":
            chat["response_format"] = {"type": "json_object"}
        case dict(schema):
            chat["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema}}
    return chat
