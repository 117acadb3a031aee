"""Builds the events of each dialect as dicts. `STREAMS` has the same `REPLY` in four dialects.

The reply's text is awkward on purpose: it has quotes, brackets, "data:" and U+2028.
"""

import json

from msgspec.structs import replace

from streamcheck.model.request import Request
from tests.streams import read_saved, sse

REASONING, CONTENT, ARGUMENTS = "It's 日本\u2028 {tide}.", 'Say "data: [x]"\n\\ 🦀', '{"port": "A"}'
REPLY = (REASONING, CONTENT, [("get_tide", {"port": "A"})])


def chat(finish=None, *, choice=None, **delta):
    """A chat chunk. The keywords are its delta, and `choice` has more fields for its choice."""
    first = {"index": 0, "delta": delta, "finish_reason": finish, **(choice or {})}
    return {"id": "c1", "object": "chat.completion.chunk", "model": "m", "choices": [first]}


def call(index=0, call_id="a", name="get_tide", arguments=ARGUMENTS, **fields):
    """A chat chunk that starts a tool call."""
    function = {"name": name, "arguments": arguments}
    entry = {"index": index, "id": call_id, "type": "function", "function": function}
    return chat(tool_calls=[entry | fields])


def more(arguments, index=0):
    """A chat chunk that continues a tool call's arguments."""
    return call(index, None, None, arguments)


def usage(tokens, **fields):
    return {"id": "c1", "choices": [], "usage": {"completion_tokens": tokens, **fields}}


ROLE = chat(role="assistant")
CHAT = [
    ROLE,
    chat(reasoning=REASONING),
    chat(content=CONTENT),
    call(arguments=ARGUMENTS[:4]),
    more(ARGUMENTS[4:]),
    chat("tool_calls"),
    usage(9),
]


def block(index, kind, **fields):
    """The Messages event that opens a block."""
    content_block = {"type": kind, **fields}
    return {"type": "content_block_start", "index": index, "content_block": content_block}


def block_delta(index, kind, text):
    field = "partial_json" if kind == "input_json" else kind
    delta = {"type": f"{kind}_delta", field: text}
    return {"type": "content_block_delta", "index": index, "delta": delta}


def block_stop(index):
    return {"type": "content_block_stop", "index": index}


def message_end(reason="end_turn", **fields):
    """The two events that end a Messages stream."""
    delta = {"stop_reason": reason, **fields}
    usage = {"output_tokens": 9}
    return [{"type": "message_delta", "delta": delta, "usage": usage}, {"type": "message_stop"}]


MESSAGE_START = {"type": "message_start", "message": {"id": "m1", "model": "m", "content": []}}
MESSAGES = [
    MESSAGE_START,
    block(0, "thinking", thinking=""),
    {"type": "ping"},
    block_delta(0, "thinking", REASONING),
    block_delta(0, "signature", "x"),
    block_stop(0),
    block(1, "text", text=""),
    block_delta(1, "text", CONTENT),
    block_stop(1),
    block(2, "tool_use", id="a", name="get_tide", input={}),
    block_delta(2, "input_json", ARGUMENTS[:4]),
    block_delta(2, "input_json", ARGUMENTS[4:]),
    block_stop(2),
    *message_end("tool_use"),
]


def response(kind, **fields):
    """A Responses event. `kind` is its type without the `response.` prefix."""
    return {"type": f"response.{kind}", **fields}


def text_item(text, kind="message"):
    return {"id": kind, "type": kind, "content": [{"text": text}] if text else []}


def call_item(arguments, **fields):
    item = {"id": "fc", "type": "function_call", "call_id": "a", "name": "get_tide"}
    return {**item, "arguments": arguments, **fields}


def item(output_index, final_item, *deltas, **changes):
    """All the Responses events of one output item, with a delta event for each of `deltas`.

    `changes` override the item's fields in `output_item.done`.
    """
    event_prefix, field, empty_fields = {
        "reasoning": ("reasoning_text", "text", {"content": []}),
        "message": ("output_text", "text", {"content": []}),
        "function_call": ("function_call_arguments", "arguments", {"arguments": ""}),
    }[final_item["type"]]
    text = final_item["content"][0]["text"] if "content" in final_item else final_item["arguments"]
    item_reference = {"item_id": final_item["id"], "output_index": output_index}
    return [
        response("output_item.added", output_index=output_index, item=final_item | empty_fields),
        *([response("content_part.added", **item_reference)] if "content" in final_item else []),
        *(response(f"{event_prefix}.delta", **item_reference, delta=delta) for delta in deltas),
        response(f"{event_prefix}.done", **item_reference, **{field: text}),
        response("output_item.done", output_index=output_index, item=final_item | changes),
    ]


def response_end(*output, status="completed", **fields):
    """The event that ends a Responses stream, with the final `output` items."""
    final = {"status": status, "output": list(output), "usage": {"output_tokens": 9}, **fields}
    return response(status, response=final)


CREATED = response("created", response={"id": "r1", "model": "m", "status": "in_progress"})
OUTPUT = [text_item(REASONING, "reasoning"), text_item(CONTENT), call_item(ARGUMENTS)]
RESPONSES = [
    CREATED,
    *item(0, OUTPUT[0], REASONING),
    *item(1, OUTPUT[1], CONTENT[:3], CONTENT[3:]),
    *item(2, OUTPUT[2], ARGUMENTS[:4], ARGUMENTS[4:]),
    response_end(*OUTPUT),
]


def line(done=False, **message):
    """One line of Ollama's /api/chat."""
    ending = {"done_reason": "stop", "eval_count": 9} if done else {}
    message = {"role": "assistant", "content": "", **message}
    return {"model": "m", "created_at": "now", "message": message, "done": done, **ending}


OLLAMA_CALL = {"function": {"name": "get_tide", "arguments": {"port": "A"}}}
OLLAMA = [
    line(thinking=REASONING),
    line(content=CONTENT),
    line(tool_calls=[OLLAMA_CALL]),
    line(True),
]
STREAMS = {"chat": CHAT, "messages": MESSAGES, "responses": RESPONSES, "ollama": OLLAMA}


def saved(*events, request=None):
    """The `Stream` that is read from a file with these events."""
    stream = read_saved(sse(*events), "test")
    return stream if request is None else replace(stream, request=Request(request))


def reply_of(report):
    """The reasoning, content and calls of a report's only choice, in the shape of `REPLY`."""
    [choice] = report.choices
    calls = [(call.name, json.loads(call.arguments)) for call in choice.tool_calls]
    return choice.reasoning, choice.content, calls
