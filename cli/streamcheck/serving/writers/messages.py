"""Writes Anthropic Messages. That API has one choice, so it gets the first."""

from collections.abc import Iterator

from streamcheck.model.output import Output
from streamcheck.serving.playback import Reply
from streamcheck.serving.writers.common import (
    Block,
    Event,
    Fields,
    Wanted,
    as_object,
    blocks_of,
    error_body,
    new_id,
)
from streamcheck.wire import DIALECTS

_DELTAS = {
    "reasoning": ("thinking_delta", "thinking"),
    "content": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}
"""For each kind of block, the type of its deltas and their field with the text."""


def events(reply: Reply, wanted: Wanted) -> Iterator[Event]:
    output = reply.outputs[0]
    yield 0, {"type": "message_start", "message": _empty_message(reply, wanted)}
    for index, block in enumerate(blocks_of(output)):
        start = {"type": "content_block_start", "index": index}
        yield reply.time_of(block.chunk), start | {"content_block": _content(block, "")}
        delta_type, field = _DELTAS[block.kind]
        for chunk, text in block.fragments:
            delta = {"index": index, "delta": {"type": delta_type, field: text}}
            yield reply.time_of(chunk), {"type": "content_block_delta", **delta}
        yield 0, {"type": "content_block_stop", "index": index}
    if reply.error is not None:
        yield reply.ends_at, error_body(reply.error, wanted.dialect)
    elif output.finish_reason:
        usage = {"output_tokens": reply.completion_tokens}
        yield reply.ends_at, {"type": "message_delta", "delta": _stop(output), "usage": usage}
        yield reply.ends_at, {"type": "message_stop"}


def whole(reply: Reply, wanted: Wanted) -> Fields:
    output, message = reply.outputs[0], _empty_message(reply, wanted)
    message["content"] = [_content(block, block.text) for block in blocks_of(output)]
    message["usage"]["output_tokens"] = reply.completion_tokens
    return message | _stop(output)


def _empty_message(reply: Reply, wanted: Wanted) -> Fields:
    return {
        "id": new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": wanted.model,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": {"input_tokens": reply.prompt_tokens, "output_tokens": 0},
    }


def _content(block: Block, text: str) -> Fields:
    if call := block.call:
        call_id = call.id or new_id("toolu_")
        return {"type": "tool_use", "id": call_id, "name": call.name, "input": as_object(text)}
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": text, "signature": ""}
    return {"type": "text", "text": text}


def _stop(output: Output) -> Fields:
    if output.stop_string and not output.calls:
        return {"stop_reason": "stop_sequence", "stop_sequence": output.stop_string}
    names = {**DIALECTS["messages"].finishes, "content_filter": "refusal"}
    reason = output.finish_reason or ""
    return {"stop_reason": names.get(reason, reason), "stop_sequence": None}
