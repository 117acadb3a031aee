"""Decodes OpenAI's chat completions (`/v1/chat/completions`), with other servers' extra fields.

The structs mirror the JSON. They name only the fields that streamcheck reads, so that msgspec can
skip the rest without building objects for it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from operator import attrgetter
from sys import intern
from types import GenericAlias
from typing import Any, Literal

import msgspec

from streamcheck.model.finding import Finding
from streamcheck.model.message import Message
from streamcheck.model.stream import Chunk, ChunkChoice
from streamcheck.wire.dialects import EventDecoder
from streamcheck.wire.finish_reasons import standard_finish_reason
from streamcheck.wire.payloads import (
    EMPTY_ROLE,
    NO_ID,
    Logprob,
    arguments_text,
    error_message,
    has_refusal,
    is_bare_error,
    logprob_tokens,
    text_of,
)
from streamcheck.wire.requests import dicts_in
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
    """A call to one of OpenAI's custom tools, whose input is free text. As in Responses, it counts
    as other output and not as a tool call."""


class _Message(msgspec.Struct, gc=False):
    """The `delta` of a streamed choice, or the `message` of a non-streamed one."""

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
    annotations: Any = None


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
    logprobs: _Logprobs | float | list[Any] | None = None
    """Together sends only the number, which names no token."""
    finish_reason: str | None = None
    native_finish_reason: Any = None
    """OpenRouter's field for the finish reason of the provider behind it."""
    provider_specific_fields: Any = None
    """LiteLLM has `native_finish_reason` in here."""
    stop_reason: str | int | None = None
    matched_stop: str | int | None = None
    """SGLang's name for vLLM's `stop_reason`."""
    error: Any = None


class _TokenDetails(msgspec.Struct, gc=False):
    reasoning_tokens: int | None = None


class _Usage(msgspec.Struct, gc=False):
    completion_tokens: int | None = None
    completion_tokens_details: _TokenDetails | None = None
    reasoning_tokens: int | None = None


class _GroqExtension(msgspec.Struct, gc=False):
    usage: _Usage | None = None
    error: Any = None


class _MiniMaxStatus(msgspec.Struct, gc=False):
    status_code: int | None = None


class _DynamoExtension(msgspec.Struct, gc=False):
    completion_token_ids: tuple[int, ...] | None = None
    prompt_token_ids: list[int] | None = None
    stop_reason: str | int | None = None


class _SGLangExtension(msgspec.Struct, gc=False):
    input_ids: list[int] | None = None
    output_ids: list[list[int]] | None = None


class _Event(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    model: str | None = None
    usage: _Usage | None = None
    prompt_token_ids: list[int] | None = None
    error: Any = None
    object: str | None = None
    x_groq: _GroqExtension | None = None
    base_resp: _MiniMaxStatus | None = None
    sglext: _SGLangExtension | None = None
    nvext: _DynamoExtension | None = None


def _with_only(struct: type[msgspec.Struct], **types: object) -> Any:
    """Return a copy of a struct in which the fields that are not named must be absent or null.

    Of those that are named, only `choices` and `delta` are required.
    """
    fields = [
        (name, types.get(name), msgspec.NODEFAULT if name in ("choices", "delta") else None)
        for name in struct.__struct_fields__
    ]
    return msgspec.defstruct(struct.__name__, fields, gc=False, kw_only=True)


@cache
def _text_event_parser() -> Callable[[bytes], Any]:
    """It refuses an event that has anything for `_to_chunk` to do but copy some text and IDs."""
    text = str | None
    delta = _with_only(_Message, reasoning=text, reasoning_content=text, content=text)
    choice = _with_only(_Choice, index=int | None, token_ids=tuple[int, ...] | None, delta=delta)
    choices, kind = GenericAlias(tuple, choice), Literal["chat.completion.chunk"]
    return msgspec.json.Decoder(_with_only(_Event, model=text, object=kind, choices=choices)).decode


_parse_event = msgspec.json.Decoder(_Event).decode
_EMPTY_MESSAGE = _Message()
_new_tuple = tuple.__new__
"""It builds a named tuple without the Python call that the class's own constructor makes."""
_SGLANG_SAMPLING_FAILED = "NaN happened"
"""SGLang sends this as the stop string that matched, with the finish reason "stop"."""


def decoder() -> EventDecoder:
    return lambda number, data, at: _to_chunk(number, _parse_event(data), data, at)


def decode_text_events(
    first_number: int, events: Sequence[bytes], times: Iterable[float | None], raws: Sequence[bytes]
) -> list[Chunk]:
    """Decode events that each have only one choice's text and token IDs, or else return nothing.

    A long stream is nearly all such events, and this makes no Python call for each of them. `raws`
    is what the chunks keep of the events.
    """
    try:
        parsed = list(map(_text_event_parser(), events))
    except (ValueError, RecursionError):
        return []
    choices = [event.choices[0] for event in parsed]
    deltas = [
        _new_tuple(Delta, (each.reasoning or each.reasoning_content or "", each.content or "", ()))
        for each in map(attrgetter("delta"), choices)
    ]
    numbers = list(range(first_number, first_number + len(events)))
    indexes, ids = [each.index or 0 for each in choices], [each.token_ids for each in choices]
    sent = map(ChunkChoice, numbers, indexes, deltas, ids)
    models = [event.model and intern(event.model) for event in parsed]
    return list(map(Chunk, numbers, zip(sent), times, raws, models))


def decode_reply(body: bytes) -> Chunk:
    """Reshape a non-streamed reply into one streamed event, and decode that."""
    event = _parse_event(body)
    sglang_ids = (event.sglext and event.sglext.output_ids) or ()
    for position, choice in enumerate(event.choices or ()):
        choice.delta = choice.message
        if position < len(sglang_ids):
            choice.token_ids = tuple(sglang_ids[position])
        for index, call in enumerate((choice.message and choice.message.tool_calls) or ()):
            call.index = index
    return _to_chunk(0, event, body, at=None)


def as_chat(body: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the deprecated `functions` and `function_call` to `tools` and `tool_choice`."""
    chat = dict(body)
    if isinstance(functions := body.get("functions"), list) and "tools" not in body:
        chat["tools"] = [{"type": "function", "function": function} for function in functions]
        if choice := body.get("function_call"):
            named = {"type": "function", "function": choice}
            chat["tool_choice"] = named if isinstance(choice, dict) else choice
    return chat


def _to_chunk(number: int, event: _Event, data: bytes, at: float | None) -> Chunk:
    """Convert a parsed event to a chunk.

    This runs for every event, and most events have only some text and its token IDs. So anything
    else costs one test when it is absent, and the common fields are passed by position.
    """
    choices = []
    rare_fields: dict[str, Any] = {}  # Keyword arguments for `Chunk`.
    if event.nvext:
        _move_dynamo_fields(event, event.nvext)
        rare_fields["prompt_ids"] = event.nvext.prompt_token_ids
    for choice in event.choices or ():
        message = choice.delta or _EMPTY_MESSAGE
        # A server that sends both reasoning fields sends the same text in each.
        reasoning = message.reasoning or message.reasoning_content or ""
        content = message.content or message.refusal or choice.text or ""
        calls: tuple[CallDelta, ...] = ()
        if not reasoning and message.reasoning_details:
            reasoning = _reasoning_details_text(message.reasoning_details)
            rare_fields["has_reasoning_block"] = True
        if not isinstance(content, str):
            reasoning += _thinking_text(content)
            if has_refusal(content):
                message.refusal = text_of(content)
            content = text_of(content)
            _add_compat_notes(rare_fields, number, [_CONTENT_IS_LIST])
        if message.tool_calls is not None or message.function_call:
            calls = _call_deltas(message)
            distinct_notes = dict.fromkeys(_call_compat_notes(message))
            _add_compat_notes(rare_fields, number, distinct_notes)
            if any(call.custom for call in message.tool_calls or ()):
                rare_fields["has_other_output"] = True
        if message.audio or message.images:
            rare_fields["has_other_output"] = True
        if message.role:
            rare_fields["opens_stream"] = True
        elif message.role is not None:
            _add_compat_notes(rare_fields, number, [EMPTY_ROLE])
        if message.annotations and _lacks_index(message.annotations):
            _add_compat_notes(rare_fields, number, [_ANNOTATION_WITHOUT_INDEX])
        if choice.prompt_token_ids:
            rare_fields.setdefault("prompt_ids", choice.prompt_token_ids)
            rare_fields["opens_stream"] = True
        if choice.error:
            rare_fields["error"] = error_message(data)
        delta = _new_tuple(Delta, (reasoning, content, calls))
        sent = ChunkChoice(number, choice.index or 0, delta, choice.token_ids)
        if choice.finish_reason or choice.logprobs or message.refusal:
            sent = _with_rare_fields(sent, choice, is_refusal=bool(message.refusal))
        choices.append(sent)
    if (
        event.error
        or event.object == "error"
        or (event.x_groq and event.x_groq.error)
        or (event.base_resp and event.base_resp.status_code)
        or (event.choices is None and not event.usage and is_bare_error(data))
    ):
        rare_fields["error"] = error_message(data)
    if event.prompt_token_ids:
        rare_fields.update(prompt_ids=event.prompt_token_ids, opens_stream=True)
    if event.sglext:
        rare_fields.setdefault("prompt_ids", event.sglext.input_ids)
        rare_fields["final_ids"] = event.sglext.output_ids
    if usage := event.usage or (event.x_groq and event.x_groq.usage):
        details = usage.completion_tokens_details or usage
        rare_fields["completion_tokens"] = usage.completion_tokens
        rare_fields["reasoning_tokens"] = details.reasoning_tokens or usage.reasoning_tokens
    model = event.model and intern(event.model)
    if rare_fields:
        return Chunk(number, tuple(choices), at, data, model, **rare_fields)
    return Chunk(number, tuple(choices), at, data, model)


def _move_dynamo_fields(event: _Event, nvext: _DynamoExtension) -> None:
    """Dynamo sends these beside `choices`, and only if the request has a single choice."""
    if nvext.completion_token_ids and not event.choices:
        event.choices = [_Choice()]
    if event.choices and len(event.choices) == 1:
        [choice] = event.choices
        choice.token_ids = choice.token_ids or nvext.completion_token_ids
        if nvext.stop_reason is not None:
            choice.stop_reason = nvext.stop_reason


def _with_rare_fields(sent: ChunkChoice, choice: _Choice, *, is_refusal: bool) -> ChunkChoice:
    native, logprobs = choice.finish_reason, choice.logprobs
    finish_reason = standard_finish_reason(native)
    stop_reason = choice.matched_stop if choice.stop_reason is None else choice.stop_reason
    # A failure may hide behind an ordinary finish reason, and show only in another field.
    upstream = choice.native_finish_reason
    if isinstance(choice.provider_specific_fields, dict):
        upstream = upstream or choice.provider_specific_fields.get("native_finish_reason")
    if native and isinstance(upstream, str) and standard_finish_reason(upstream) == "error":
        finish_reason, native = "error", upstream
    elif native and stop_reason == _SGLANG_SAMPLING_FAILED:
        finish_reason, native = "error", _SGLANG_SAMPLING_FAILED
    return msgspec.structs.replace(
        sent,
        finish_reason=finish_reason,
        native_finish_reason=native,
        stop_reason=stop_reason,
        logprobs=_tokens_in_logprobs(logprobs) if isinstance(logprobs, _Logprobs) else None,
        is_refusal=is_refusal,
    )


def _add_compat_notes(fields: dict[str, Any], number: int, notes: Iterable[Message]) -> None:
    """Append `compat` notes to the findings in a chunk's keyword arguments."""
    findings = (Finding("compat", "note", number, note) for note in notes)
    fields["findings"] = (*fields.get("findings", ()), *findings)


def _reasoning_details_text(details: object) -> str:
    """Join OpenRouter's list of reasoning texts and summaries."""
    return "".join(text_of(each.get("text") or each.get("summary")) for each in dicts_in(details))


def _thinking_text(content: list[Any]) -> str:
    """Join the reasoning in a list of content parts, such as `[{"thinking": [{"text": "Hm"}]}]`."""
    return "".join(text_of(part.get("thinking")) for part in dicts_in(content))


def _tokens_in_logprobs(logprobs: _Logprobs) -> tuple[Token, ...] | None:
    """Return the tokens in chat's lists of entries, or else in text completions' `tokens`."""
    entries = (logprobs.reasoning_content or []) + (logprobs.content or logprobs.refusal or [])
    return logprob_tokens(entries or map(Logprob, logprobs.tokens or ())) or None


def _call_deltas(message: _Message) -> tuple[CallDelta, ...]:
    # The deprecated `function_call` holds a single call, which has no index and no ID.
    if not message.tool_calls and (function := message.function_call):
        name, arguments = function.name or None, arguments_text(function.arguments)
        return (CallDelta(0, NO_ID, name, arguments),) if name or arguments else ()
    return tuple(_call_delta(call) for call in message.tool_calls or () if not call.custom)


def _call_delta(call: _Call) -> CallDelta:
    function = call.function or _Function()
    arguments = arguments_text(function.arguments)
    return CallDelta(call.index, call.id or None, function.name or None, arguments)


_CONTENT_IS_LIST = Message("the content is a list of parts, which breaks clients that join strings")
_ANNOTATION_WITHOUT_INDEX = Message(
    "an annotation has no index, so the stream helper of OpenAI's Python SDK raises an exception "
    "when a later delta has annotations too"
)


def _lacks_index(annotations: object) -> bool:
    return any("index" not in annotation for annotation in dicts_in(annotations))


def _call_compat_notes(message: _Message) -> Iterator[Message]:
    """Yield the `compat` notes on a delta's tool calls."""
    if message.tool_calls == [] and (message.reasoning or message.reasoning_content):
        yield Message(
            'a reasoning delta has "tool_calls": [], which some clients read as the end of the '
            "reasoning"
        )
    for call in message.tool_calls or ():
        if call.function and not isinstance(call.function.arguments, str | None):
            yield Message("the arguments are an object, where clients expect JSON text")
        if call.id and call.function and call.function.name and not call.type:
            yield Message('a call starts without "type": "function", which strict clients refuse')


def encode_delta(delta: Delta) -> dict[str, Any]:
    """Return a delta as the JSON object of chat completions, without its empty fields."""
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
