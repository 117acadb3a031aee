"""Helpers for the tests of what people paste."""

import json

from streamcheck import check
from streamcheck.sources.loading import Loader
from tests.streams import FAMILIES


def dumps(value, **options):
    return json.dumps(value, ensure_ascii=False, **options)


def as_sse(events):
    names = [f"event: {event['type']}\n" if "type" in event else "" for event in events]
    return "".join(f"{n}data: {dumps(e)}\n\n" for n, e in zip(names, events, strict=True))


def whole(content=None, finish="stop", **message):
    """A non-streamed reply of chat completions."""
    message = {"role": "assistant", "content": content, **message}
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return {"id": "c9", "object": "chat.completion", "model": "m", "choices": [choice]}


def whole_call(arguments='{"port": "A"}', name="get_tide", call_id="a"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def faults(report):
    """The rule and the severity of each error and warning."""
    return [(f.rule, f.severity) for f in report.findings if f.severity != "note"]


def calls_of(report):
    return [(call.name, call.arguments) for call in report.choices[0].tool_calls]


def check_all(path, **options):
    return [check(each) for each in Loader(FAMILIES, **options).load_all(str(path))]
