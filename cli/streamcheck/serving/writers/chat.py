"""Writes chat completions and text completions."""

import time
from collections.abc import Iterator
from itertools import chain
from operator import attrgetter

from streamcheck.model.output import Output
from streamcheck.model.stream import ChunkChoice
from streamcheck.serving.playback import Reply
from streamcheck.serving.writers.common import Event, Fields, Wanted, error_body, new_id
from streamcheck.wire.chat import encode_delta


def events(reply: Reply, wanted: Wanted) -> Iterator[Event]:
    head = _head(wanted)
    for output in () if wanted.is_plain_text else reply.outputs:
        role = {"index": output.choice, "delta": {"role": "assistant", "content": ""}}
        yield 0, head | {"choices": [role | {"finish_reason": None}]}
    deltas = chain.from_iterable(output.deltas for output in reply.outputs)
    for sent in sorted(deltas, key=attrgetter("chunk")):
        if any(sent.delta) or sent.finish_reason:
            yield reply.time_of(sent.chunk), head | {"choices": [_streamed(sent, reply, wanted)]}
    if reply.error is not None:
        yield reply.ends_at, {"error": error_body(reply.error, wanted.dialect)["error"]}
    elif wanted.has_usage:
        yield reply.ends_at, head | {"choices": [], "usage": _usage(reply)}


def whole(reply: Reply, wanted: Wanted) -> Fields:
    choices = [
        {"index": output.choice, "finish_reason": output.finish_reason}
        | ({"text": output.content} if wanted.is_plain_text else _message(output, reply))
        for output in reply.outputs
    ]
    return _head(wanted) | {"choices": choices, "usage": _usage(reply)}


def _head(wanted: Wanted) -> Fields:
    chat_object = "chat.completion.chunk" if wanted.is_stream else "chat.completion"
    return {
        "id": new_id("cmpl-" if wanted.is_plain_text else "chatcmpl-"),
        "object": "text_completion" if wanted.is_plain_text else chat_object,
        "created": int(time.time()),
        "model": wanted.model,
    }


def _streamed(sent: ChunkChoice, reply: Reply, wanted: Wanted) -> Fields:
    delta = encode_delta(sent.delta)
    if "reasoning" in delta:
        delta[reply.reasoning_field] = delta.pop("reasoning")
    text: Fields = {"text": sent.delta.content} if wanted.is_plain_text else {"delta": delta}
    return {"index": sent.choice, **text, "finish_reason": sent.finish_reason}


def _message(output: Output, reply: Reply) -> Fields:
    content = output.content or (None if output.calls else "")
    message: Fields = {"role": "assistant", "content": content}
    if output.reasoning:
        message[reply.reasoning_field] = output.reasoning
    if output.calls:
        message["tool_calls"] = [
            {
                "id": call.id or new_id("call_"),
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments.text},
            }
            for call in output.calls
        ]
    return {"message": message}


def _usage(reply: Reply) -> Fields:
    return {
        "prompt_tokens": reply.prompt_tokens,
        "completion_tokens": reply.completion_tokens,
        "total_tokens": reply.prompt_tokens + reply.completion_tokens,
    }
