"""Reads a stream that someone saved or pasted."""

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
from streamcheck.wire.payloads import value_of
from streamcheck.wire.sse import slices

MAX_PASTED_BYTES = 256 << 20
_FIRST_EVENTS = 1000
_ALIKE = {"chat", "completions"}
"""They share a decoder, so neither passes over the other's events."""
_UNREADABLE = attrgetter("unreadable")
_CLEAN_START = re.compile(rb'\s*+(data:|event:|id:|retry:|:|\{")')
_KEY_ONWARDS = re.compile(r"(authorization|bearer|api.?key|\bsk-).*", re.IGNORECASE | re.DOTALL)
_LOOKALIKES = {
    rb'"type"\s*:\s*"streamcheck"': "a recording with other text before its first line",
    rb'"(object|type)"\s*:\s*"(chat\.completion|response|message)"': "a non-streamed reply",
    rb'"messages"\s*:\s*\[': "a request",
}


def read_saved(data: bytes, source: str) -> Stream:
    stream = _read_clean(data, source) or _read_pasted(data, source)
    seconds = (_second_stream(stream, parts) for parts in stream.by_choice.values())
    if second := _other_dialect(stream) or next(filter(None, seconds), None):
        raise StreamcheckError(f"chunk {second} belongs to a second stream: keep one a file")
    if stream.first_unreadable or _lacks_beginning(stream):
        return replace(stream, is_excerpt=True)
    return stream


def _read_clean(data: bytes, source: str) -> Stream | None:
    """Read the bytes as the server sent them, or give up at the first sign that they are not."""
    if not (start := _CLEAN_START.match(data)):
        return None
    reader, chunks = Reader(), []
    for piece in slices(data):
        new = reader.feed(piece)
        if reader.strays or any(map(_UNREADABLE, new)):
            return None
        chunks += new
    chunks += reader.finish()
    stream = _stream(source, reader, chunks, reader.strays)  # Its last line may be truncated.
    # A JSON line is an event to a client, but in a log it may be anything.
    is_log = start[1] == b'{"' and not all(map(_is_event, chunks))
    is_log |= any(b"\n" + chunk.raw in data for chunk in stream.problem_chunks[:8] if chunk.error)
    return stream if reader.recognised and not is_log else None


def _is_event(chunk: Chunk) -> bool:
    return bool(chunk.choices) or chunk.completion_tokens is not None


def _read_pasted(data: bytes, source: str) -> Stream:
    from streamcheck.sources.pasted.curl import without_curl
    from streamcheck.sources.pasted.gathering import gather

    if b"\0" in data[:256]:  # No text has that, so the search would be long and vain.
        raise StreamcheckError(why_not_a_stream(data))
    if len(data) > MAX_PASTED_BYTES:
        raise StreamcheckError(
            f"a log or paste is limited to {MAX_PASTED_BYTES >> 20} MiB: cut the stream out of it"
        )
    text, curls = without_curl(data)
    gathered, reader = gather(text), Reader()
    chunks = reader.decode(gathered.events[:_FIRST_EVENTS])
    if not reader.recognised:
        raise StreamcheckError(why_not_a_stream(data))
    chunks += reader.decode(gathered.events[_FIRST_EVENTS:])
    stream = _stream(source, reader, chunks, gathered.passed_over + curls)
    if gathered.request:
        stream = replace(stream, request=Request(reader.dialect.as_chat(gathered.request)))
    return replace(stream, is_excerpt=gathered.has_gap, only_deltas=gathered.only_deltas)


def _stream(source: str, reader: Reader, chunks: list[Chunk], ignored_lines: int) -> Stream:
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
    part = first.choices[0]
    if stream.dialect == "completions":  # Only the prompt's IDs mark its beginning.
        return bool(part.token_ids) and not first.opens_stream
    # Some servers give the role in every chunk.
    return not first.opens_stream or any(
        not (call.id or call.name) for call in part.delta.tool_calls[:1]
    )


def _other_dialect(stream: Stream) -> int | None:
    """Return a chunk that gave nothing because it is an event of another dialect."""
    for chunk in stream.chunks:
        part = chunk.choices[0] if chunk.choices else None
        if not (part and (part.token_ids or any(part.delta))):
            found = dialect_of(value_of(chunk.raw))
            if found and found.name != stream.dialect and {found.name, stream.dialect} != _ALIKE:
                return chunk.number
    return None


def _second_stream(stream: Stream, parts: Sequence[ChunkChoice]) -> int | None:
    """Return a chunk after the choice's finish that is of another reply, if there is one."""
    end = next((n for n, part in enumerate(parts) if part.finish_reason), len(parts))
    after = [stream.chunks[part.chunk - 1] for part in parts[end + 1 :]]
    if not any(any(part.delta) for part in parts[end + 1 :]):
        after = [chunk for chunk in after if any(part.finish_reason for part in chunk.choices)]
    if not after:
        return None
    first, finish = (stream.chunks[parts[n].chunk - 1] for n in (0, end))
    if (
        after[0].opens_stream
        and not finish.opens_stream
        and not any(p.finish_reason for p in after[0].choices)
    ):
        return after[0].number
    for chunk in after if stream.dialect not in _ALIKE else ():
        if chunk.opens_stream:
            return chunk.number
    # Some servers give every chunk an ID of its own.
    ids = [_id(chunk) for chunk in (first, finish, after[0])]
    return after[0].number if None not in ids and ids[1] != ids[2] and ids[0] in ids[1:] else None


def _id(chunk: Chunk) -> object:
    event = value_of(chunk.raw)
    return (event.get("id") or None) if isinstance(event, dict) else None


def why_not_a_stream(data: bytes) -> str:
    start = data[:65536].lstrip()[:4096]
    if not start:
        return "it is empty"
    if b"delta: [Object]" in start:
        return "Node has left the deltas out: log JSON.stringify(chunk)"
    for pattern, what in _LOOKALIKES.items():
        if re.search(pattern, start):
            return f"this is {what}, not a stream"
    began = quote(_KEY_ONWARDS.sub("…", start.decode(errors="replace"))[:40])
    return f"not a stream: no line holds a chunk (it starts {began})"
