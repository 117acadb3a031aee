"""Writes Ollama's native API. It has one choice, and sends each tool call in one piece."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from streamcheck.model.output import SentCall
from streamcheck.serving.playback import Reply
from streamcheck.serving.writers.common import (
    Event,
    Fields,
    Wanted,
    as_object,
    blocks_of,
    error_body,
)


def events(reply: Reply, wanted: Wanted) -> Iterator[Event]:
    output = reply.outputs[0]
    for block in blocks_of(output):
        if block.call:
            last_chunk = max([block.chunk, *block.call.arguments.chunks])
            yield reply.time_of(last_chunk), _line(wanted, calls=[block.call])
            continue
        for chunk, text in block.fragments:
            reasoning, content = (text, "") if block.kind == "reasoning" else ("", text)
            yield reply.time_of(chunk), _line(wanted, reasoning, content)
    if reply.error is not None:
        yield reply.ends_at, error_body(reply.error, wanted.dialect)
    elif output.finish_reason:
        yield reply.ends_at, _line(wanted) | _done(reply)


def whole(reply: Reply, wanted: Wanted) -> Fields:
    output = reply.outputs[0]
    return _line(wanted, output.reasoning, output.content, output.calls) | _done(reply)


def _line(
    wanted: Wanted, reasoning: str = "", content: str = "", calls: Sequence[SentCall] = ()
) -> Fields:
    fields: Fields = {"thinking": reasoning} if reasoning else {}
    if calls:
        fields["tool_calls"] = [
            {"function": {"name": call.name, "arguments": as_object(call.arguments.text)}}
            | ({"id": call.id} if call.id else {})
            for call in calls
        ]
    if wanted.is_plain_text:
        fields["response"] = content
    else:
        fields = {"message": {"role": "assistant", "content": content, **fields}}
    return {"model": wanted.model, "created_at": datetime.now(UTC), **fields, "done": False}


def _done(reply: Reply) -> Fields:
    return {
        "done": True,
        "done_reason": "length" if reply.outputs[0].finish_reason == "length" else "stop",
        "prompt_eval_count": reply.prompt_tokens,
        "eval_count": reply.completion_tokens,
    }
