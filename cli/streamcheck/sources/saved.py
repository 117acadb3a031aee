"""Reads a stream that someone saved or pasted without streamcheck.

A file that holds just what the server sent goes straight to `wire.Reader`. Any other text, such as
a log or a bug report, is first searched for events by the slower `pasted` package.
"""

import re
from collections.abc import Sequence
from operator import attrgetter

from msgspec.structs import replace

from streamcheck.errors import StreamcheckError
from streamcheck.model.request import Request
from streamcheck.model.stream import Chunk, ChunkChoice, Stream
from streamcheck.model.wording import quote
from streamcheck.wire import Reader
from streamcheck.wire.dialects import dialect_of
from streamcheck.wire.payloads import json_or_none
from streamcheck.wire.sse import split_into_reads

MAX_PASTED_BYTES = 256 << 20
_EVENTS_TO_RECOGNISE = 1000
"""A paste is not a stream unless one of this many first events is recognised."""
_PROBLEM_CHUNKS_TO_SEARCH = 8
"""Looking for a chunk means searching the whole file, so only this many are looked for."""
_COMPLETIONS_DIALECTS = {"chat", "completions"}
"""These share a decoder, so each can read the other's events."""
# How a server's own bytes start: with an SSE field, an SSE comment (`:`) or a JSON line.
_CLEAN_START = re.compile(rb'\s*+(data:|event:|id:|retry:|:|\{")')
_DONE_EVENT = re.compile(rb"^data: ?\[DONE\]\s*$", re.MULTILINE)
# Everything from the first sign of an API key onwards, such as `Authorization: Bearer abc …`.
_CREDENTIAL_AND_REST = re.compile(
    r"(authorization|bearer|api.?key|\bsk-).*", re.IGNORECASE | re.DOTALL
)
_MISTAKEN_FOR_STREAMS = {
    rb'"type"\s*:\s*"streamcheck"': "a recording with other text before its first line",
    rb'"(object|type)"\s*:\s*"(chat\.completion|response|message)"': "a non-streamed reply",
    rb'"messages"\s*:\s*\[': "a request",
}
"""Maps a pattern for a telltale field, such as `"object": "chat.completion"`, to what it shows."""


def read_saved(data: bytes, source: str) -> Stream:
    """Return the stream in a file. Raises StreamcheckError unless there is exactly one."""
    stream = _read_clean(data, source) or _read_pasted(data, source)
    if number := _second_stream_start(stream):
        raise StreamcheckError(
            f"chunk {number} belongs to a second stream: put each stream in its own file"
        )
    if stream.first_unreadable or _lacks_beginning(stream):
        return replace(stream, is_excerpt=True)
    return stream


def _read_clean(data: bytes, source: str) -> Stream | None:
    """Read the data as a server's own bytes, or return None at the first sign that it is not."""
    if not (start := _CLEAN_START.match(data)):
        return None
    reader, chunks = Reader(), []
    for read in split_into_reads(data):
        new_chunks = reader.feed(read)
        if reader.ignored_lines or any(map(attrgetter("unreadable"), new_chunks)):
            return None
        chunks += new_chunks
    chunks += reader.finish()  # This may ignore a truncated last line, which a clean file can have.
    stream = _build_stream(source, reader, chunks, reader.ignored_lines)
    # `Reader` takes every JSON line for an event, but in a log such a line may be anything.
    is_json_log = start[1] == b'{"' and not all(map(_has_choices_or_usage, chunks))
    if not reader.recognised or is_json_log or _has_error_on_bare_line(stream, data):
        return None
    return stream


def _has_choices_or_usage(chunk: Chunk) -> bool:
    return bool(chunk.choices) or chunk.completion_tokens is not None


def _has_error_on_bare_line(stream: Stream, data: bytes) -> bool:
    """Whether an error has no `data:` before it, so that it may be a log's and not the server's."""
    chunks = stream.problem_chunks[:_PROBLEM_CHUNKS_TO_SEARCH]
    return any(b"\n" + chunk.raw in data for chunk in chunks if chunk.error)


def _read_pasted(data: bytes, source: str) -> Stream:
    from streamcheck.sources.pasted.curl import remove_curl_output
    from streamcheck.sources.pasted.selection import find_stream

    if b"\0" in data[:256]:  # The file is binary, so a slow search would find nothing.
        raise StreamcheckError(why_not_a_stream(data))
    if len(data) > MAX_PASTED_BYTES:
        raise StreamcheckError(
            f"a log or paste is limited to {MAX_PASTED_BYTES >> 20} MiB: "
            "copy the stream into a file of its own"
        )
    text, curl_lines = remove_curl_output(data)
    pasted, reader = find_stream(text), Reader()
    chunks = reader.decode_events(pasted.events[:_EVENTS_TO_RECOGNISE])
    # Any text may mention `[DONE]`, so by itself it counts only as an event on a line of its own.
    if not reader.recognised or not (chunks or (_DONE_EVENT.search(text) and b"{" not in text)):
        raise StreamcheckError(why_not_a_stream(data))
    chunks += reader.decode_events(pasted.events[_EVENTS_TO_RECOGNISE:])
    stream = _build_stream(source, reader, chunks, pasted.ignored_lines + curl_lines)
    if pasted.request:
        stream = replace(stream, request=Request(reader.dialect.as_chat(pasted.request)))
    return replace(stream, is_excerpt=pasted.has_omission, only_deltas=pasted.only_deltas)


def _build_stream(source: str, reader: Reader, chunks: list[Chunk], ignored_lines: int) -> Stream:
    return Stream(
        source,
        chunks,
        Request(known=False),
        dialect=reader.dialect.name,
        sent_done=reader.sent_done,
        ignored_lines=ignored_lines,
    )


def _lacks_beginning(stream: Stream) -> bool:
    first = next((chunk for chunk in stream.chunks if chunk.choices), None)
    if not first:
        return False
    sent = first.choices[0]
    if stream.dialect == "completions":
        # Only the prompt's IDs mark the first chunk, and they come only if token IDs do.
        return bool(sent.token_ids) and not first.opens_stream
    # Some servers send the role in every chunk, so a chunk with a role may still be a later one.
    calls = sent.delta.tool_calls
    starts_inside_call = bool(calls) and not (calls[0].id or calls[0].name)
    return not first.opens_stream or starts_inside_call


def _second_stream_start(stream: Stream) -> int | None:
    """Return the number of a chunk that belongs to a second stream, if the file has one."""
    if number := _chunk_of_another_dialect(stream):
        return number
    for entries in stream.by_choice.values():
        if number := _chunk_of_another_reply(stream, entries):
            return number
    return None


def _chunk_of_another_dialect(stream: Stream) -> int | None:
    """Return the number of the first chunk that is an event of another dialect.

    The stream's decoder gets nothing out of such an event, so only empty chunks are parsed again.
    """
    for chunk in stream.chunks:
        sent = chunk.choices[0] if chunk.choices else None
        if sent and (sent.token_ids or any(sent.delta)):
            continue
        dialect = dialect_of(json_or_none(chunk.raw))
        if not dialect or dialect.name == stream.dialect:
            continue
        if {dialect.name, stream.dialect} != _COMPLETIONS_DIALECTS:
            return chunk.number
    return None


def _chunk_of_another_reply(stream: Stream, entries: Sequence[ChunkChoice]) -> int | None:
    """Return the number of a chunk that follows one choice's finish and is from another reply.

    A faulty server may also carry on after the finish, and that is for the rules to report. So a
    chunk counts only if it opens a stream, or if its `id` shows that it is another reply's.
    """
    finish_index = next((n for n, sent in enumerate(entries) if sent.finish_reason), len(entries))
    later_entries = entries[finish_index + 1 :]
    later_chunks = [stream.chunks[sent.chunk - 1] for sent in later_entries]
    # Empty chunks after the finish are normal, so with no more text only a second finish counts.
    if not any(any(sent.delta) for sent in later_entries):
        later_chunks = [chunk for chunk in later_chunks if _has_finish_reason(chunk)]
    if not later_chunks:
        return None
    first = stream.chunks[entries[0].chunk - 1]
    finish = stream.chunks[entries[finish_index].chunk - 1]
    following = later_chunks[0]
    # In chat the role opens a stream, but that proves nothing if it comes with a finish as well.
    if following.opens_stream and not finish.opens_stream and not _has_finish_reason(following):
        return following.number
    if stream.dialect not in _COMPLETIONS_DIALECTS:
        for chunk in later_chunks:
            if chunk.opens_stream:
                return chunk.number
    first_id, finish_id, following_id = map(_reply_id, (first, finish, following))
    if None in (first_id, finish_id, following_id):
        return None
    # Some servers give every chunk its own ID. The first chunk's ID then matches neither of these.
    ids_name_replies = first_id in (finish_id, following_id)
    return following.number if ids_name_replies and finish_id != following_id else None


def _has_finish_reason(chunk: Chunk) -> bool:
    return any(sent.finish_reason for sent in chunk.choices)


def _reply_id(chunk: Chunk) -> object:
    event = json_or_none(chunk.raw)
    return (event.get("id") or None) if isinstance(event, dict) else None


def why_not_a_stream(data: bytes) -> str:
    """Return an error message that says what the data is instead. It never quotes an API key."""
    start = data[:65536].lstrip()[:4096]
    if not start:
        return "it is empty"
    if b"delta: [Object]" in start:
        return "Node printed each delta as [Object]: log JSON.stringify(chunk) instead"
    for pattern, description in _MISTAKEN_FOR_STREAMS.items():
        if re.search(pattern, start):
            return f"this is {description}, not a stream"
    opening = quote(_CREDENTIAL_AND_REST.sub("…", start.decode(errors="replace"))[:40])
    return f"not a stream: no line holds a chunk (it starts {opening})"
