"""Reads a stream that someone saved, with `curl -N` for example."""

import re

from streamcheck.errors import StreamcheckError
from streamcheck.model.request import Request
from streamcheck.model.stream import Stream
from streamcheck.model.wording import quote
from streamcheck.wire.chat import ChatReader

_LOOKALIKES = {
    rb'"type"\s*:\s*"streamcheck"': "a recording with other text before its first line",
    rb'"type"\s*:\s*"response\.': "an OpenAI Responses stream",
    rb'"type"\s*:\s*"(message|content_block)_': "an Anthropic Messages stream",
    rb'"object"\s*:\s*"text_completion"': "a text-completions stream",
    rb'"object"\s*:\s*"chat\.completion"': "a non-streamed reply",
    rb'"done"\s*:\s*(true|false)': "an Ollama native stream",
    rb'"messages"\s*:\s*\[': "a request",
}


def read_saved(data: bytes, source: str) -> Stream:
    reader = ChatReader()
    chunks = reader.feed(data) + reader.finish()
    if not reader.is_chat:
        raise StreamcheckError(why_not_a_stream(reader.first_event or data))
    return Stream(source, chunks, Request(known=False))


def why_not_a_stream(data: bytes) -> str:
    start = data.lstrip()[:4096]
    if not start:
        return "it is empty"
    for pattern, what in _LOOKALIKES.items():
        if re.search(pattern, start):
            return f"this is {what}, not a chat-completions stream"
    began = quote(start.decode(errors="replace")[:40])
    return f'not a stream: no "data:" line holds a chat-completions chunk (it starts {began})'
