"""Writes OpenAI Responses. That API has one choice, so it gets the first."""

import time
from collections.abc import Iterator

from streamcheck.serving.playback import Reply
from streamcheck.serving.writers.common import Block, Event, Fields, Wanted, blocks_of, new_id

_TEXT_EVENTS = {
    "reasoning": "response.reasoning_text",
    "content": "response.output_text",
    "call": "response.function_call_arguments",
}
_WHY_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


def events(reply: Reply, wanted: Wanted) -> Iterator[Event]:
    for number, (at, fields) in enumerate(_unnumbered_events(reply, wanted)):
        yield at, fields | {"sequence_number": number}


def _unnumbered_events(reply: Reply, wanted: Wanted) -> Iterator[Event]:
    response = whole(reply, wanted)
    empty: Fields = {"status": "in_progress", "output": [], "usage": None}
    empty |= {"error": None, "incomplete_details": None}
    yield 0, {"type": "response.created", "response": response | empty}
    yield 0, {"type": "response.in_progress", "response": response | empty}
    items = zip(blocks_of(reply.outputs[0]), response["output"], strict=True)
    for index, (block, item) in enumerate(items):
        yield from _item_events(reply, index, block, item)
    if response["status"] != "in_progress":
        yield reply.ends_at, {"type": f"response.{response['status']}", "response": response}


def _item_events(reply: Reply, index: int, block: Block, item: Fields) -> Iterator[Event]:
    text_event, part = _TEXT_EVENTS[block.kind], None if block.call else item["content"][0]
    where: Fields = {"item_id": item["id"], "output_index": index}
    no_text: Fields = {"content": []} if part else {"arguments": ""}
    empty = item | {"status": "in_progress"} | no_text
    added = {"type": "response.output_item.added", "output_index": index, "item": empty}
    yield reply.time_of(block.chunk), added
    if part:
        where["content_index"] = 0
        yield 0, {"type": "response.content_part.added", **where, "part": part | {"text": ""}}
    logprobs: Fields = {"logprobs": []} if block.kind == "content" else {}
    for chunk, text in block.fragments:
        delta = {"type": f"{text_event}.delta", **where, "delta": text, **logprobs}
        yield reply.time_of(chunk), delta
    done = {"text": block.text} if part else {"name": item["name"], "arguments": block.text}
    yield 0, {"type": f"{text_event}.done", **where, **done, **logprobs}
    if part:
        yield 0, {"type": "response.content_part.done", **where, "part": part}
    yield 0, {"type": "response.output_item.done", "output_index": index, "item": item}


def whole(reply: Reply, wanted: Wanted) -> Fields:
    output = reply.outputs[0]
    why_incomplete = _WHY_INCOMPLETE.get(output.finish_reason or "")
    if reply.error is not None or output.finish_reason in ("abort", "error"):
        status = "failed"
    elif output.finish_reason:
        status = "incomplete" if why_incomplete else "completed"
    else:
        status = "in_progress"
    error = {"code": "server_error", "message": reply.error or "the reply did not finish"}
    return {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "model": wanted.model,
        "status": status,
        "error": error if status == "failed" else None,
        "incomplete_details": why_incomplete and {"reason": why_incomplete},
        "output": list(map(_item, blocks_of(output))),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": reply.prompt_tokens,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": reply.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": reply.prompt_tokens + reply.completion_tokens,
        },
    }


def _item(block: Block) -> Fields:
    item: Fields
    if call := block.call:
        item = {"id": new_id("fc_"), "type": "function_call", "name": call.name}
        item |= {"call_id": call.id or new_id("call_"), "arguments": block.text}
    elif block.kind == "reasoning":
        item = {"id": new_id("rs_"), "type": "reasoning", "summary": []}
        item["content"] = [{"type": "reasoning_text", "text": block.text}]
    else:
        item = {"id": new_id("msg_"), "type": "message", "role": "assistant"}
        item["content"] = [{"type": "output_text", "text": block.text, "annotations": []}]
    return item | {"status": "completed"}
