"""OpenAI's chat completions, with the fields that other servers add."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from streamcheck.model.finding import Finding
from streamcheck.model.message import Message
from streamcheck.model.stream import Chunk, ChunkChoice
from streamcheck.wire.dialects import Decode
from streamcheck.wire.payloads import (
    NO_ID,
    Logprob,
    arguments_text,
    error_message,
    logprob_tokens,
    text_of,
)
from streamcheck_parsers.boundary import CallDelta, Delta, Token


class _Function(msgspec.Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _Call(msgspec.Struct, gc=False):
    index: int | None = None
    id: str | None = None
    type: str | None = None
    function: _Function | None = None
    custom: Any = None
    """OpenAI's call with free text for its input. It is in no channel, as in Responses."""


class _Message(msgspec.Struct, gc=False):
    role: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: Any = None
    content: str | list[Any] | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None
    function_call: _Function | None = None
    audio: Any = None
    images: Any = None


class _Logprobs(msgspec.Struct, gc=False):
    content: list[Logprob] | None = None
    reasoning_content: list[Logprob] | None = None
    refusal: list[Logprob] | None = None
    tokens: list[str] | None = None


class _Choice(msgspec.Struct, gc=False):
    index: int | None = None
    delta: _Message | None = None
    message: _Message | None = None
    text: str | None = None
    token_ids: tuple[int, ...] | None = None
    prompt_token_ids: list[int] | None = None
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None
    stop_reason: str | int | None = None
    matched_stop: str | int | None = None
    error: Any = None


class _Details(msgspec.Struct, gc=False):
    reasoning_tokens: int | None = None


class _Usage(msgspec.Struct, gc=False):
    completion_tokens: int | None = None
    completion_tokens_details: _Details | None = None


class _Groq(msgspec.Struct, gc=False):
    usage: _Usage | None = None


class _SGLang(msgspec.Struct, gc=False):
    input_ids: list[int] | None = None
    output_ids: list[list[int]] | None = None


class _Event(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    model: str | None = None
    usage: _Usage | None = None
    prompt_token_ids: list[int] | None = None
    error: Any = None
    object: str | None = None
    x_groq: _Groq | None = None
    sglext: _SGLang | None = None


_read = msgspec.json.Decoder(_Event).decode
_EMPTY = _Message()
_FINISHES = {
    "function_call": "tool_calls",
    "tool_call": "tool_calls",
    "model_length": "length",
    "max_tokens": "length",
    "eos": "stop",
    "eos_token": "stop",
}


def decoder() -> Decode:
    return lambda number, data, at: _chunk(number, _read(data), data, at)


def decode_reply(body: bytes) -> Chunk:
    event = _read(body)
    late = (event.sglext and event.sglext.output_ids) or ()
    for place, choice in enumerate(event.choices or ()):
        choice.delta = choice.message
        if place < len(late):
            choice.token_ids = tuple(late[place])
        for index, call in enumerate((choice.message and choice.message.tool_calls) or ()):
            call.index = index
    return _chunk(0, event, body, None)


def as_chat(body: Mapping[str, Any]) -> dict[str, Any]:
    """Only the forerunners of `tools` and `tool_choice` need a change."""
    chat = dict(body)
    if isinstance(functions := body.get("functions"), list) and "tools" not in body:
        chat["tools"] = [{"type": "function", "function": function} for function in functions]
        if choice := body.get("function_call"):
            named = {"type": "function", "function": choice}
            chat["tool_choice"] = named if isinstance(choice, dict) else choice
    return chat


def _chunk(number: int, event: _Event, data: bytes, at: float | None) -> Chunk:
    """Build the chunk. This runs for every event, so rare fields are only read where present."""
    choices = []
    rare: dict[str, Any] = {}
    for choice in event.choices or ():
        message = choice.delta or _EMPTY
        # A server that sends both reasoning fields sends the same text in each.
        reasoning = message.reasoning or message.reasoning_content or ""
        content = message.content or message.refusal or choice.text or ""
        calls: tuple[CallDelta, ...] = ()
        if not reasoning and message.reasoning_details:
            reasoning = _details(message.reasoning_details)
        if not isinstance(content, str):
            reasoning += "".join(text_of(p.get("thinking")) for p in content if isinstance(p, dict))
            content = text_of(content)
            _add_notes(rare, number, [_CONTENT_IS_LIST])
        if message.tool_calls is not None or message.function_call:
            calls = _calls(message)
            _add_notes(rare, number, dict.fromkeys(_call_notes(message)))
            if any(call.custom for call in message.tool_calls or ()):
                rare["has_other_output"] = True
        if message.audio or message.images:
            rare["has_other_output"] = True
        if message.role:
            rare["opens_stream"] = True
        if choice.prompt_token_ids:
            rare.setdefault("prompt_ids", choice.prompt_token_ids)
            rare["opens_stream"] = True
        if choice.error:
            rare["error"] = error_message(data)
        sent = ChunkChoice(
            number, choice.index or 0, Delta(reasoning, content, calls), choice.token_ids
        )
        if choice.finish_reason or choice.logprobs:
            sent = _with_finish_and_logprobs(sent, choice)
        choices.append(sent)
    if event.error or event.object == "error":
        rare["error"] = error_message(data)
    if event.prompt_token_ids:
        rare.update(prompt_ids=event.prompt_token_ids, opens_stream=True)
    if event.sglext:
        rare.setdefault("prompt_ids", event.sglext.input_ids)
        rare["final_ids"] = event.sglext.output_ids
    if usage := event.usage or (event.x_groq and event.x_groq.usage):
        details = usage.completion_tokens_details
        rare["completion_tokens"] = usage.completion_tokens
        rare["reasoning_tokens"] = details.reasoning_tokens if details else None
    return Chunk(number, tuple(choices), at, data, event.model, **rare)


def _with_finish_and_logprobs(sent: ChunkChoice, choice: _Choice) -> ChunkChoice:
    finish = choice.finish_reason or None
    stop_reason = choice.matched_stop if choice.stop_reason is None else choice.stop_reason
    return msgspec.structs.replace(
        sent,
        finish_reason=finish and _FINISHES.get(finish, finish),
        stop_reason=stop_reason,
        logprobs=_tokens(choice.logprobs) if choice.logprobs else None,
    )


def _add_notes(fields: dict[str, Any], number: int, notes: Iterable[Message]) -> None:
    findings = (Finding("compat", "note", number, note) for note in notes)
    fields["findings"] = (*fields.get("findings", ()), *findings)


def _details(details: object) -> str:
    """Read OpenRouter's list of reasoning texts and summaries."""
    entries = [e for e in details if isinstance(e, dict)] if isinstance(details, list) else []
    return "".join(text_of(entry.get("text") or entry.get("summary")) for entry in entries)


def _tokens(logprobs: _Logprobs) -> tuple[Token, ...] | None:
    entries = (logprobs.reasoning_content or []) + (logprobs.content or logprobs.refusal or [])
    return logprob_tokens(entries or map(Logprob, logprobs.tokens or ())) or None


def _calls(message: _Message) -> tuple[CallDelta, ...]:
    if not message.tool_calls and (old := message.function_call):
        arguments = arguments_text(old.arguments)
        return (CallDelta(0, NO_ID, old.name or None, arguments),) if old.name or arguments else ()
    return tuple(_call(call) for call in message.tool_calls or () if not call.custom)


def _call(call: _Call) -> CallDelta:
    function = call.function or _Function()
    arguments = arguments_text(function.arguments)
    return CallDelta(call.index, call.id or None, function.name or None, arguments)


_CONTENT_IS_LIST = Message("the content is a list of parts, which breaks clients that join strings")


def _call_notes(message: _Message) -> Iterator[Message]:
    """Yield the `compat` notes on a delta's tool calls."""
    if message.tool_calls == [] and (message.reasoning or message.reasoning_content):
        yield Message('reasoning comes with "tool_calls": [], which some clients take for its end')
    for call in message.tool_calls or ():
        if call.function and not isinstance(call.function.arguments, str | None):
            yield Message("the arguments are an object, where clients expect JSON text")
        if call.id and call.function and call.function.name and not call.type:
            yield Message('a call starts without "type": "function", which strict clients refuse')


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
