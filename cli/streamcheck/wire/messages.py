"""Decodes Anthropic's Messages API (`/v1/messages`). `blocks.py` shows the order of its events."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from streamcheck.model.message import Message, message
from streamcheck.model.stream import Chunk, ChunkChoice
from streamcheck.wire.blocks import Block, BlockKind, BlockTracker, index_quotation
from streamcheck.wire.dialects import EventDecoder
from streamcheck.wire.finish_reasons import standard_finish_reason
from streamcheck.wire.payloads import (
    EMPTY_ROLE,
    arguments_text,
    error_message,
    is_bare_error,
    text_of,
)
from streamcheck.wire.requests import (
    chat_function,
    dicts_in,
    json_schema_format,
    set_thinking,
    with_renamed_keys,
)


class _BlockOrDelta(msgspec.Struct, gc=False):
    """A content block, or the `delta` of a `content_block_delta` or of a `message_delta`."""

    type: str | None = None
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    stop_reason: str | None = None
    stop_sequence: str | None = None


class _TokenDetails(msgspec.Struct, gc=False):
    thinking_tokens: int | None = None


class _Usage(msgspec.Struct, gc=False):
    output_tokens: int | None = None
    output_tokens_details: _TokenDetails | None = None


class _Message(msgspec.Struct, gc=False):
    model: str | None = None
    role: str | None = None
    content: list[_BlockOrDelta] | None = None
    stop_reason: str | None = None
    stop_sequence: str | None = None
    usage: _Usage | None = None
    error: Any = None


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    index: int | None = None
    message: _Message | str | None = None
    content_block: _BlockOrDelta | None = None
    delta: _BlockOrDelta | None = None
    usage: _Usage | None = None
    error: Any = None


_parse_event = msgspec.json.Decoder(_Event).decode
_EMPTY = _BlockOrDelta()
_BLOCK_KINDS: dict[str | None, BlockKind] = {
    "thinking": "reasoning",
    "redacted_thinking": "reasoning",
    "thinking_delta": "reasoning",
    "signature_delta": "reasoning",
    "text": "content",
    "text_delta": "content",
    "tool_use": "call",
    "input_json_delta": "call",
}
"""Maps the `type` of a content block, or of its deltas, to the kind of block."""


class _Decoder:
    def __init__(self) -> None:
        self._tracker = BlockTracker()
        self._blocks_by_index: dict[int | None, Block] = {}
        self._lowest_opened_index = math.inf
        self._finish_reason: str | None = None
        self._opening = _Message()
        """The message as `message_start` gave it."""

    def __call__(self, number: int, data: bytes, at: float | None) -> Chunk:
        event = _parse_event(data)
        is_known = event.type.startswith(("message_", "content_block_"))
        if event.type == "error" or event.error or (not is_known and is_bare_error(data)):
            self._finish_reason = "error"
            return Chunk(number, at=at, error=error_message(data), raw=data)
        if not is_known:  # A ping, for example.
            return Chunk(number, at=at, raw=data)
        tracker = self._tracker
        tracker.start_event(event.type, number)
        ending: _BlockOrDelta | _Message = _EMPTY
        match event.type:
            case "content_block_delta":
                self._on_block_delta(event.index, event.delta or _EMPTY)
            case "content_block_start":
                self._on_block_start(event.index, event.content_block or _EMPTY)
            case "content_block_stop":
                tracker.close_block(self._block_at(event.index, kind_if_unopened="other"))
            case "message_start":
                self._on_message_start(event.message)
            case "message_delta":
                ending = event.delta or _EMPTY
            case "message_stop" if not self._finish_reason:
                ending = self._opening
        finish_reason = standard_finish_reason(ending.stop_reason)
        self._finish_reason = finish_reason or self._finish_reason
        if event.type == "message_stop":
            self._on_message_stop()
        delta, findings = tracker.finish_event()
        choice = ChunkChoice(
            chunk=number,
            choice=0,
            delta=delta,
            finish_reason=finish_reason,
            native_finish_reason=ending.stop_reason,
            stop_reason=ending.stop_sequence,
        )
        details = event.usage.output_tokens_details if event.usage else None
        return Chunk(
            number,
            choices=(choice,),
            at=at,
            completion_tokens=event.usage.output_tokens if event.usage else None,
            reasoning_tokens=details.thinking_tokens if details else None,
            model=event.message.model if isinstance(event.message, _Message) else None,
            raw=data,
            opens_stream=event.type == "message_start",
            closes_stream=event.type == "message_stop",
            closed_call=tracker.closed_call,
            findings=findings,
            has_other_output=tracker.has_other_output,
            has_reasoning_block=tracker.has_reasoning_block,
            precedes_answer=tracker.answer_start == number,
        )

    def _on_message_start(self, opening: _Message | str | None) -> None:
        """Start the stream, and deliver the blocks that are already complete.

        When code that the server runs calls a client's tool, the whole message is in this event,
        with its `stop_reason`, and only `message_stop` follows.
        """
        tracker = self._tracker
        tracker.start_stream()
        if not isinstance(opening, _Message):
            return
        self._opening = opening
        if opening.role == "":
            tracker.note(EMPTY_ROLE)
        for index, content in enumerate(opening.content or ()):
            # An empty text is a placeholder for a block that will open in the usual way.
            if content.text or content.thinking or content.type not in ("text", "thinking"):
                self._on_block_start(index, content)
                tracker.close_block(self._blocks_by_index[index])

    def _on_block_start(self, index: int | None, content_block: _BlockOrDelta) -> None:
        tracker, label = self._tracker, _label(index)
        expected_index = len(self._blocks_by_index)
        if index in self._blocks_by_index:
            tracker.report_out_of_order(
                "opens $block a second time, so clients mix the two up", block=label
            )
        elif tracker.stream_started and index != expected_index:
            tracker.report_out_of_order(
                "has index $index where clients expect $expected",
                "warning",
                index=index_quotation(index),
                expected=index_quotation(expected_index),
            )
        self._lowest_opened_index = min(self._lowest_opened_index, index or 0)
        self._blocks_by_index[index] = _open_block(tracker, label, content_block)

    def _on_block_delta(self, index: int | None, delta: _BlockOrDelta) -> None:
        kind = _BLOCK_KINDS.get(delta.type)
        block = self._block_at(index, kind or "other")
        if kind:
            text = delta.text or delta.thinking or delta.partial_json or ""
            self._tracker.add_delta(block, kind, text)

    def _on_message_stop(self) -> None:
        tracker = self._tracker
        if not self._finish_reason and tracker.stream_started:
            tracker.report_out_of_order("comes before any message_delta has given a stop_reason")
        tracker.end_stream(complete=self._finish_reason in (None, "stop", "tool_calls"))

    def _block_at(self, index: int | None, kind_if_unopened: BlockKind) -> Block:
        if index not in self._blocks_by_index:
            is_new = (index or 0) > self._lowest_opened_index
            block = self._tracker.unopened_block(_label(index), kind_if_unopened, is_new=is_new)
            self._blocks_by_index[index] = block
        return self._blocks_by_index[index]


def _label(index: int | None) -> Message:
    return message("block $index", index=index_quotation(index))


def _open_block(tracker: BlockTracker, label: Message, content: _BlockOrDelta) -> Block:
    """Open a block, and deliver any text or call that it already holds."""
    block = tracker.open_block(label, _BLOCK_KINDS.get(content.type, "other"))
    if block.kind == "call":
        tracker.start_call(block, content.id, content.name, arguments_text(content.input))
    else:
        tracker.add_delta(block, block.kind, content.text or content.thinking or "")
    return block


def decoder() -> EventDecoder:
    return _Decoder()


def decode_reply(body: bytes) -> Chunk:
    reply, tracker = msgspec.json.decode(body, type=_Message), BlockTracker()
    if reply.error:
        return Chunk(0, error=error_message(body))
    for content_block in reply.content or ():
        tracker.close_block(_open_block(tracker, Message(""), content_block))
    delta, _ = tracker.finish_event()
    choice = ChunkChoice(
        chunk=0,
        choice=0,
        delta=delta,
        finish_reason=standard_finish_reason(reply.stop_reason),
        native_finish_reason=reply.stop_reason,
        stop_reason=reply.stop_sequence,
    )
    usage = reply.usage or _Usage()
    details = usage.output_tokens_details
    return Chunk(
        0,
        choices=(choice,),
        completion_tokens=usage.output_tokens,
        reasoning_tokens=details.thinking_tokens if details else None,
        model=reply.model,
        raw=body,
        has_other_output=tracker.has_other_output,
        has_reasoning_block=tracker.has_reasoning_block,
    )


def as_chat(body: Mapping[str, Any]) -> dict[str, Any]:
    chat = with_renamed_keys(body, stop_sequences="stop")
    turns = [{"role": "system", "content": chat.pop("system")}] if chat.get("system") else []
    turns += dicts_in(body.get("messages"))
    chat["messages"] = [each for turn in turns for each in _chat_messages(turn)]
    tools = dicts_in(body.get("tools"))
    if tools:
        chat["tools"] = [tool if "function" in tool else _chat_tool(tool) for tool in tools]
    if isinstance(choice := body.get("tool_choice"), dict) and "function" not in choice:
        chat["tool_choice"] = _chat_tool_choice(choice, tools)
        if choice.get("disable_parallel_tool_use"):
            chat["parallel_tool_calls"] = False
    if isinstance(thinking := chat.pop("thinking", None), dict):
        set_thinking(chat, thinking.get("type") != "disabled")
    match body:  # `output_format` is the name that the field had as a beta.
        case {"output_config": {"format": {"schema": schema}}} | {
            "output_format": {"schema": schema}
        }:
            chat["response_format"] = json_schema_format(schema)
    return chat


def _chat_tool(tool: Mapping[str, Any]) -> dict[str, Any]:
    return chat_function(
        name=tool.get("name"),
        description=tool.get("description"),
        parameters=tool.get("input_schema"),
    )


def _chat_tool_choice(choice: Mapping[str, Any], tools: list[dict[str, Any]]) -> object:
    """Convert `tool_choice`. It forces a call only if none of the server's own tools can meet it.

    A tool without an `input_schema`, such as web search, is run by the server, and its use does not
    appear as a tool call.
    """
    client_tools = [tool.get("name") for tool in tools if "input_schema" in tool]
    match choice:
        case {"type": "tool", "name": name} if name in client_tools:
            return chat_function(name=name)
        case {"type": "any"} if len(client_tools) == len(tools):
            return "required"
    return "none" if choice.get("type") == "none" else "auto"


def _chat_messages(turn: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield a `tool` message for each tool result in a turn, then one message for the rest."""
    blocks = dicts_in(turn.get("content"))
    results = [block for block in blocks if block.get("type") == "tool_result"]
    for result in results:
        text = text_of(result.get("content"))
        yield {"role": "tool", "tool_call_id": result.get("tool_use_id"), "content": text}
    calls = [_chat_call(block) for block in blocks if block.get("type") == "tool_use"]
    if not results or len(results) < len(blocks):
        rest = {**turn, "content": text_of(turn.get("content"))}
        if thinking := text_of([block.get("thinking") for block in blocks]):
            rest["reasoning_content"] = thinking
        yield {**rest, "tool_calls": calls} if calls else rest


def _chat_call(tool_use: Mapping[str, Any]) -> dict[str, Any]:
    name, arguments = tool_use.get("name"), arguments_text(tool_use.get("input"))
    return {"id": tool_use.get("id"), **chat_function(name=name, arguments=arguments)}
