"""Decodes Ollama's native API (`/api/chat` and `/api/generate`), which streams JSON lines."""

from collections.abc import Mapping
from typing import Any

import msgspec

from streamcheck.model.finding import Finding
from streamcheck.model.stream import Chunk, ChunkChoice
from streamcheck.wire.dialects import EventDecoder
from streamcheck.wire.finish_reasons import standard_finish_reason
from streamcheck.wire.payloads import (
    EMPTY_ROLE,
    NO_ID,
    Logprob,
    arguments_text,
    error_message,
    is_bare_error,
    logprob_tokens,
)
from streamcheck.wire.requests import json_schema_format, set_thinking, with_renamed_keys
from streamcheck_parsers.boundary import CallDelta, Delta


class _Function(msgspec.Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _Call(msgspec.Struct, gc=False):
    function: _Function
    id: str | None = None


class _Message(msgspec.Struct, gc=False):
    role: str | None = None
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[_Call] | None = None


class _Line(msgspec.Struct, gc=False):
    model: str | None = None
    message: _Message | None = None
    response: str | None = None
    thinking: str | None = None
    tool_calls: list[_Call] | None = None
    logprobs: list[Logprob] | None = None
    done: bool | None = None
    done_reason: str | None = None
    eval_count: int | None = None
    error: Any = None


_parse_line = msgspec.json.Decoder(_Line).decode


class _Decoder:
    def __init__(self) -> None:
        self._call_count = 0
        self._in_reply = False
        """Whether a reply has started and is not yet done. No field marks a reply's first line."""

    def __call__(self, number: int, data: bytes, at: float | None) -> Chunk:
        line = _parse_line(data)
        if line.error or (line.done is None and is_bare_error(data)):
            return Chunk(number, at=at, error=error_message(data), raw=data)
        # /api/chat nests the delta in `message`, and /api/generate has it at the top level.
        message = line.message or _Message(None, line.response, line.thinking, line.tool_calls)
        # A call is never split over lines, and older releases give it neither an index nor an ID.
        calls = tuple(
            CallDelta(index, call.id or NO_ID, call.function.name or None, _arguments(call))
            for index, call in enumerate(message.tool_calls or (), self._call_count)
        )
        choice = ChunkChoice(
            chunk=number,
            choice=0,
            delta=Delta(message.thinking or "", message.content or "", calls),
            finish_reason=standard_finish_reason(line.done_reason or "stop") if line.done else None,
            native_finish_reason=line.done_reason,
            logprobs=logprob_tokens(line.logprobs or ()) or None,
        )
        self._call_count += len(calls)
        is_first_line = not self._in_reply
        self._in_reply = not line.done
        return Chunk(
            number,
            choices=(choice,),
            at=at,
            raw=data,
            model=line.model,
            completion_tokens=line.eval_count,
            opens_stream=is_first_line,
            findings=(Finding("compat", "note", number, EMPTY_ROLE),) if message.role == "" else (),
        )


def _arguments(call: _Call) -> str:
    return arguments_text(call.function.arguments) or "{}"


def decoder() -> EventDecoder:
    return _Decoder()


def decode_reply(body: bytes) -> Chunk:
    return _Decoder()(number=0, data=body, at=None)


def as_chat(body: Mapping[str, Any]) -> dict[str, Any]:
    chat = dict(body)
    if isinstance(options := chat.pop("options", None), dict):
        chat |= with_renamed_keys(options, num_predict="max_tokens")
    if isinstance(limit := chat.get("max_tokens"), int) and limit < 0:
        del chat["max_tokens"]  # A negative `num_predict` means no limit.
    if "messages" not in chat and "prompt" in chat:
        turns = {"system": chat.pop("system", None), "user": chat.pop("prompt")}
        chat["messages"] = [{"role": role, "content": text} for role, text in turns.items() if text]
    if (think := chat.pop("think", None)) is not None:
        set_thinking(chat, bool(think))
    match chat.pop("format", None):
        case "json":
            chat["response_format"] = {"type": "json_object"}
        case dict(schema):
            chat["response_format"] = json_schema_format(schema)
    return chat
