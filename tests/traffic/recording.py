"""Writes small recordings of a conversation, as the proxy would."""

import json
import secrets
from datetime import UTC, datetime, timedelta

from streamcheck.sources.samples import read_sample
from tests.rig.script import TOOLS
from tests.streams import sse

START = datetime(2026, 3, 4, 10, tzinfo=UTC)


def user(text):
    return {"role": "user", "content": text}


def call(name="get_tide", id=None, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": id or f"call_{secrets.token_hex(8)}", "type": "function", "function": function}


def assistant(content=None, *calls, **fields):
    return {"role": "assistant", "content": content, **fields} | (
        {"tool_calls": list(calls)} if calls else {}
    )


def results(*calls):
    return [{"role": "tool", "tool_call_id": each["id"], "content": "14:05"} for each in calls]


def events(reply, *, id, model, size, ids=None, finish=None):
    """Stream an assistant's message in pieces of `size` characters."""
    deltas = [{"role": "assistant"}]
    for field in ("reasoning", "content"):
        text = reply.get(field) or ""
        deltas += [{field: text[at : at + size]} for at in range(0, len(text), size)]
    calls = reply.get("tool_calls", [])
    deltas += [{"tool_calls": [{"index": n, **each}]} for n, each in enumerate(calls)]
    choices = [{"index": 0, "delta": delta} for delta in deltas]
    finish = finish or ("tool_calls" if calls else "stop")
    choices += [{"index": 0, "delta": {}, "finish_reason": finish, "token_ids": ids}]
    return [*({"id": id, "model": model, "choices": [each]} for each in choices), "[DONE]"]


def write(path, body, records, *, second=0, dialect="chat", port=8000):
    created = (START + timedelta(seconds=second)).isoformat()
    header = {"type": "streamcheck", "format": 1, "dialect": dialect, "created": created}
    header["url"] = f"http://localhost:{port}/v1/chat/completions"
    lines = [header, {"type": "request", "body": body}, *records]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def wire(*streamed):
    reads = [
        {"type": "wire", "text": sse(each).decode(), "at": (n + 1) / 100}
        for n, each in enumerate(streamed)
    ]
    return [*reads, {"type": "end", "by": "server", "at": 0.5}]


def record(path, messages, reply, *, id=None, model="m", size=9, request=None, **more):
    body = {"model": model, "messages": messages, "tools": TOOLS, "stream": True, **(request or {})}
    placing = {key: more.pop(key) for key in ("second", "port") if key in more}
    id = id or f"chatcmpl-{secrets.token_hex(8)}"
    return write(path, body, wire(*events(reply, id=id, model=model, size=size, **more)), **placing)


def record_error(path, messages, text, **placing):
    body = json.dumps({"error": {"message": text}})
    refusal = {"type": "refusal", "status": 400, "text": body}
    request = {"model": "m", "messages": messages, "tools": TOOLS, "stream": True}
    return write(path, request, [refusal], **placing)


def record_sample(path, name, **placing):
    """Copy a sample to another time, and return its request's messages."""
    _, request, *records = map(json.loads, read_sample(name).splitlines())
    write(path, request["body"], records, **placing)
    return request["body"]["messages"]
