"""Reads a stream that someone saved, with `curl -N` for example."""

import re

from streamcheck.errors import StreamcheckError
from streamcheck.model.request import Request
from streamcheck.model.stream import Stream
from streamcheck.model.wording import quote
from streamcheck.wire import Reader

_LOOKALIKES = {
    rb'"type"\s*:\s*"streamcheck"': "a recording with other text before its first line",
    rb'"(object|type)"\s*:\s*"(chat\.completion|response|message)"': "a non-streamed reply",
    rb'"messages"\s*:\s*\[': "a request",
}


def read_saved(data: bytes, source: str) -> Stream:
    reader = Reader()
    chunks = reader.feed(data) + reader.finish()
    if not reader.recognised:
        raise StreamcheckError(why_not_a_stream(reader.first_event or data))
    return Stream(
        source,
        chunks,
        Request(known=False),
        dialect=reader.dialect.name,
        sent_done=reader.sent_done,
    )


def why_not_a_stream(data: bytes) -> str:
    start = data.lstrip()[:4096]
    if not start:
        return "it is empty"
    for pattern, what in _LOOKALIKES.items():
        if re.search(pattern, start):
            return f"this is {what}, not a stream"
    began = quote(start.decode(errors="replace")[:40])
    return f"not a stream: no line holds a chunk (it starts {began})"
