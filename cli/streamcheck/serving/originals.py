"""Recovers the HTTP response that a server sent, from a recording or a saved stream."""

import re
from collections.abc import Iterator

from streamcheck.model.stream import Stream
from streamcheck.recording import records
from streamcheck.recording.reader import response_records
from streamcheck.serving.playback import JSON_TYPE, HttpResponse, Write, stream_content_type
from streamcheck.sources.saved import BODY_START
from streamcheck.wire.payloads import json_or_none

_AFTER_BLANK_LINE = re.compile(rb"(?<=\n\n)|(?<=\n\r\n)")
_LACKS_BLANK_LINE = re.compile(rb"^data:[^\n]*\}[ \t]*\r?\n(?:data|event):", re.MULTILINE)


def original_responses(stream: Stream, file: bytes) -> list[HttpResponse]:
    """Return the response, and then its twin. Printed objects and logs have neither."""
    if stream.is_recording:
        responses = [_recorded(stream, file)]
    elif stream.form == "reply":
        responses = [_whole(stream.chunks[0].raw)]
    elif stream.form == "chunks":
        writes = [Write(0, event) for event in _saved_events(stream, file)]
        responses = [HttpResponse(writes, stream_content_type(stream.dialect), is_stream=True)]
    else:
        responses = []
    if stream.twin and stream.twin.choices and stream.twin.raw:
        responses.append(_whole(stream.twin.raw))
    return responses


def _whole(body: bytes) -> HttpResponse:
    return HttpResponse([Write(0, body)], JSON_TYPE, is_stream=False)


def _recorded(stream: Stream, file: bytes) -> HttpResponse:
    writes, starts_at = [], 0.0
    for record in response_records(file):
        if isinstance(record, records.Response):
            starts_at = record.at
        else:
            writes.append(
                Write(0 if isinstance(record, records.Refusal) else record.at, record.data)
            )
    breaks_off = bool(stream.ending and stream.ending.by == "network")
    usual_type = stream_content_type(stream.dialect) if stream.is_streamed else JSON_TYPE
    status, content_type = stream.http or (200, None)
    was_unanswered = not (stream.http or any(write.data for write in writes))
    return HttpResponse(
        writes,
        content_type or usual_type,
        stream.is_streamed,
        status=None if was_unanswered else status,
        starts_at=starts_at,
        breaks_off=breaks_off,
    )


def _saved_events(stream: Stream, file: bytes) -> list[bytes]:
    """A file that holds just the body is sent as it is. Any other gets its events framed anew."""
    is_json_lines = stream.dialect == "ollama"
    start = BODY_START.match(file)
    is_only_the_body = (
        start
        and (start[1] == b'{"') == is_json_lines
        and stream.position.total == 1
        and not (stream.ignored_lines or stream.pasted_twin or _LACKS_BLANK_LINE.search(file))
        and all(chunk.raw.partition(b"\n")[0] in file for chunk in stream.chunks[:1])
    )
    if not is_only_the_body:
        return list(_framed_anew(stream))
    if is_json_lines:
        return file.splitlines(keepends=True)
    *events, rest = _AFTER_BLANK_LINE.split(file)
    # An editor may have trimmed the last blank line, without which a client drops that event.
    is_trimmed = rest.rstrip().endswith(b"}")
    return [*events, rest.rstrip() + b"\n\n" if is_trimmed else rest]


def _framed_anew(stream: Stream) -> Iterator[bytes]:
    for chunk in stream.chunks:
        data = b" ".join(chunk.raw.splitlines())
        if stream.dialect == "ollama":
            yield data + b"\n"
            continue
        match json_or_none(data) if stream.dialect in ("messages", "responses") else None:
            case {"type": str(name)} if name.isprintable():
                yield b"event: %s\ndata: %s\n\n" % (name.encode(), data)
            case _:
                yield b"data: %s\n\n" % data
    if stream.sent_done:
        yield b"data: [DONE]\n\n"
