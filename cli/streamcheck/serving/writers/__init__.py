"""Writes a reply's deltas as an HTTP response, one dialect a file.

Each file has `events`, for a stream, and `whole`, for a non-streamed reply. They repair nothing:
leaked markers, broken arguments and missing names reach the client as the parser sent them.
"""

import msgspec

from streamcheck.serving.playback import JSON_TYPE, HttpResponse, Reply, Write, stream_content_type
from streamcheck.serving.writers import chat, messages, ollama, responses
from streamcheck.serving.writers.common import Event, Wanted, error_body

_WRITERS = {
    "chat": (chat.events, chat.whole),
    "completions": (chat.events, chat.whole),
    "responses": (responses.events, responses.whole),
    "messages": (messages.events, messages.whole),
    "ollama": (ollama.events, ollama.whole),
}


def write_response(reply: Reply, wanted: Wanted) -> HttpResponse:
    events, whole = _WRITERS[wanted.dialect]
    if wanted.is_stream:
        writes = [_framed(event, wanted.dialect) for event in events(reply, wanted)]
        if wanted.dialect in ("chat", "completions") and (reply.error or _is_finished(reply)):
            writes.append(Write(reply.ends_at, b"data: [DONE]\n\n"))
        return HttpResponse(writes, stream_content_type(wanted.dialect), is_stream=True)
    if reply.error is None and _is_finished(reply):
        status, body = 200, whole(reply, wanted)
    else:
        status, body = 500, error_body(reply.error or "the reply did not finish", wanted.dialect)
    writes = [Write(reply.ends_at, msgspec.json.encode(body))]
    return HttpResponse(writes, JSON_TYPE, False, status, starts_at=reply.ends_at)


def _is_finished(reply: Reply) -> bool:
    return all(output.finish_reason for output in reply.outputs)


def _framed(event: Event, dialect: str) -> Write:
    at, fields = event
    data = msgspec.json.encode(fields)
    if dialect == "ollama":
        return Write(at, data + b"\n")
    name = b"event: %s\n" % fields["type"].encode() if dialect in ("messages", "responses") else b""
    return Write(at, b"%sdata: %s\n\n" % (name, data))
