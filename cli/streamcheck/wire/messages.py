"""Anthropic's Messages."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from streamcheck.model.message import Message
from streamcheck.model.stream import Chunk, ChunkChoice
from streamcheck.wire.blocks import Block, Blocks, Kind
from streamcheck.wire.dialects import Decode
from streamcheck.wire.payloads import arguments_text, error_message, text_of
from streamcheck.wire.requests import function, objects, renamed, set_thinking


class _Piece(msgspec.Struct, gc=False):
    """A block, or a delta of a block or of the message."""

    type: str | None = None
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    stop_reason: str | None = None
    stop_sequence: str | None = None


class _Usage(msgspec.Struct, gc=False):
    output_tokens: int | None = None


class _Message(msgspec.Struct, gc=False):
    model: str | None = None
    content: list[_Piece] | None = None
    stop_reason: str | None = None
    stop_sequence: str | None = None
    usage: _Usage | None = None
    error: Any = None


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    index: int | None = None
    message: _Message | str | None = None
    content_block: _Piece | None = None
    delta: _Piece | None = None
    usage: _Usage | None = None
    error: Any = None


_read = msgspec.json.Decoder(_Event).decode
_NOTHING = _Piece()
_KINDS: dict[str | None, Kind] = {
    "thinking": "reasoning",
    "thinking_delta": "reasoning",
    "signature_delta": "reasoning",
    "text": "content",
    "text_delta": "content",
    "tool_use": "call",
    "input_json_delta": "call",
}
_FINISHES: dict[str | None, str] = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}


class _Decoder:
    def __init__(self) -> None:
        self._blocks = Blocks()
        self._by_index: dict[int | None, Block] = {}
        self._finish: str | None = None

    def __call__(self, number: int, data: bytes, at: float | None) -> Chunk:
        event = _read(data)
        if event.type == "error" or event.error:
            self._finish = "error"
            return Chunk(number, at=at, error=error_message(data), raw=data)
        if not event.type.startswith(("message_", "content_block_")):
            return Chunk(number, at=at, raw=data)
        blocks, piece = self._blocks, event.delta or _NOTHING
        blocks.start_event(event.type, number)
        finish = None
        match event.type:
            case "content_block_delta":
                self._add(event.index, piece)
            case "content_block_start":
                self._start(event.index, event.content_block or _NOTHING)
            case "content_block_stop":
                blocks.close(self._block(event.index, "other"))
            case "message_start":
                blocks.begin()
            case "message_delta":
                finish = _FINISHES.get(piece.stop_reason, piece.stop_reason)
                self._finish = finish or self._finish
            case "message_stop":
                if not self._finish and blocks.begun:
                    blocks.breach("comes with no stop_reason in a message_delta before it")
                blocks.end(whole=self._finish not in ("error", "length", "content_filter"))
        delta, findings = blocks.take()
        return Chunk(
            number,
            (ChunkChoice(number, 0, delta, None, finish, piece.stop_sequence),),
            at,
            completion_tokens=event.usage.output_tokens if event.usage else None,
            model=event.message.model if isinstance(event.message, _Message) else None,
            raw=data,
            opens_stream=event.type == "message_start",
            closes_stream=event.type == "message_stop",
            findings=findings,
            has_other_output=blocks.has_other,
        )

    def _start(self, index: int | None, piece: _Piece) -> None:
        blocks = self._blocks
        if index in self._by_index:
            blocks.breach(f"opens block {index} a second time, so clients mix the two up")
        elif blocks.begun and index != len(self._by_index):
            due = len(self._by_index)
            blocks.breach(f"has index {index} where clients expect {due}", "warning")
        self._by_index[index] = _open(blocks, Message(f"block {index}"), piece)

    def _add(self, index: int | None, piece: _Piece) -> None:
        kind = _KINDS.get(piece.type)
        block = self._block(index, kind or "other")
        if kind:
            self._blocks.add(block, kind, piece.text or piece.thinking or piece.partial_json or "")

    def _block(self, index: int | None, kind: Kind) -> Block:
        if index not in self._by_index:
            self._by_index[index] = self._blocks.adopt(Message(f"block {index}"), kind)
        return self._by_index[index]


def _open(blocks: Blocks, label: Message, piece: _Piece) -> Block:
    block = blocks.start(label, _KINDS.get(piece.type, "other"))
    if block.kind == "call":
        blocks.start_call(block, piece.id, piece.name, arguments_text(piece.input))
    else:
        blocks.add(block, block.kind, piece.text or piece.thinking or "")
    return block


def decoder() -> Decode:
    return _Decoder()


def decode_reply(body: bytes) -> Chunk:
    message, blocks = msgspec.json.decode(body, type=_Message), Blocks()
    if message.error:
        return Chunk(0, error=error_message(body))
    for piece in message.content or ():
        blocks.close(_open(blocks, Message(""), piece))
    finish = _FINISHES.get(message.stop_reason, message.stop_reason)
    delta = blocks.take()[0]
    tokens = message.usage.output_tokens if message.usage else None
    part = ChunkChoice(0, 0, delta, None, finish, message.stop_sequence)
    return Chunk(0, (part,), completion_tokens=tokens, model=message.model, raw=body)


def as_chat(body: Mapping[str, Any]) -> dict[str, Any]:
    chat = renamed(body, stop_sequences="stop")
    turns = [{"role": "system", "content": chat.pop("system")}] if chat.get("system") else []
    turns += objects(body.get("messages"))
    chat["messages"] = [message for turn in turns for message in _messages(turn)]
    tools = objects(body.get("tools"))
    if tools:
        chat["tools"] = [tool if "function" in tool else _tool(tool) for tool in tools]
    if isinstance(choice := body.get("tool_choice"), dict) and "function" not in choice:
        chat["tool_choice"] = _tool_choice(choice, tools)
        if choice.get("disable_parallel_tool_use"):
            chat["parallel_tool_calls"] = False
    if isinstance(thinking := chat.pop("thinking", None), dict):
        set_thinking(chat, thinking.get("type") != "disabled")
    return chat


def _tool(tool: Mapping[str, Any]) -> dict[str, Any]:
    return function(
        name=tool.get("name"),
        description=tool.get("description"),
        parameters=tool.get("input_schema"),
    )


def _tool_choice(choice: Mapping[str, Any], tools: list[dict[str, Any]]) -> object:
    """The server runs some tools itself, and using one of those is no call."""
    own = [tool.get("name") for tool in tools if "input_schema" in tool]
    match choice:
        case {"type": "tool", "name": name} if name in own:
            return function(name=name)
        case {"type": "any"} if len(own) == len(tools):
            return "required"
    return "none" if choice.get("type") == "none" else "auto"


def _messages(turn: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    pieces = objects(turn.get("content"))
    results = [piece for piece in pieces if piece.get("type") == "tool_result"]
    for result in results:
        text = text_of(result.get("content"))
        yield {"role": "tool", "tool_call_id": result.get("tool_use_id"), "content": text}
    calls = [
        {
            "id": p.get("id"),
            **function(name=p.get("name"), arguments=arguments_text(p.get("input"))),
        }
        for p in pieces
        if p.get("type") == "tool_use"
    ]
    if not results or len(results) < len(pieces):
        message = {**turn, "content": text_of(turn.get("content"))}
        yield {**message, "tool_calls": calls} if calls else message
