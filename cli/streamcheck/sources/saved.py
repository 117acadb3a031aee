"""Reads a file that someone saved or pasted without streamcheck.

A file that holds just what the server sent goes straight to `wire.Reader`. A cassette or a HAR file
is taken apart by `archives.py`. Any other text, such as a log or a bug report, is searched by the
slower `pasted` package.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import filterfalse, islice
from operator import attrgetter
from typing import BinaryIO

from msgspec.structs import replace

from streamcheck.errors import StreamcheckError
from streamcheck.model.inputs import PlainOutput
from streamcheck.model.request import Request
from streamcheck.model.stream import Chunk, Stream
from streamcheck.sources.assembling import (
    find_odd_events,
    may_be_several,
    may_hide_text,
    reply_id_in,
    stream_of_chunks,
    stream_of_events,
)
from streamcheck.wire import DIALECTS, Reader
from streamcheck.wire.dialects import dialect_of, dialect_of_reply
from streamcheck.wire.forgetting import forget_events
from streamcheck.wire.payloads import json_or_none
from streamcheck.wire.sse import EventReader, split_into_reads
from streamcheck_parsers.family_table import FamilyTable

MAX_PASTED_BYTES = 256 << 20
_PIECE_BYTES = 1 << 17
_PROBLEM_CHUNKS_TO_SEARCH = 8
"""Looking for a chunk means searching the whole file, so only this many are looked for."""
# How a server's own bytes start: with an SSE field, an SSE comment (`:`) or a JSON line.
BODY_START = re.compile(rb'\s*+(data:|event:|id:|retry:|:|\{")')


def read_saved_file(data: bytes, source: str, families: FamilyTable) -> list[Stream | PlainOutput]:
    """Return all that a file has to check, in order. Raises StreamcheckError if it has nothing."""
    if streams := _read_clean(data, source):
        return [*streams]
    from streamcheck.sources.archives import find_archive
    from streamcheck.sources.refusals import why_unreadable

    if len(data) > MAX_PASTED_BYTES:
        raise StreamcheckError(
            f"a log or paste is limited to {MAX_PASTED_BYTES >> 20} MiB: "
            "copy the stream into a file of its own"
        )
    if archive := find_archive(data):
        return [*_read_exchanges(archive, source, families)]
    if found := _read_pasted(data, source, families):
        return found
    raise StreamcheckError(why_unreadable(data))


def _read_pasted(data: bytes, source: str, families: FamilyTable) -> list[Stream | PlainOutput]:
    from streamcheck.sources.pasted.reading import read_pasted

    is_binary = b"\0" in data[:256]  # A slow search would find nothing.
    return [] if is_binary else read_pasted(data, source, families)


def _read_exchanges(data: bytes, source: str, families: FamilyTable) -> list[Stream]:
    """Read each response of an archive that answers a request to a model."""
    from streamcheck.sources.archives import read_archive
    from streamcheck.sources.refusals import why_unreadable

    streams, unread = [], []
    for body, response in read_archive(data):
        asks_model = bool(body and body.keys() & {"messages", "prompt", "input", "contents"})
        found = _read_clean(response, source)
        if not found and (asks_model or response.lstrip().startswith(b"{")):
            pasted = _read_pasted(response, source, families)
            found = [each for each in pasted if isinstance(each, Stream)]
        if not asks_model:  # Other services have errors and messages too.
            found = [each for each in found if each.form in ("chunks", "reply")]
        elif not found and b'"embedding"' not in response[:200]:
            unread.append(response)
        for stream in found:
            request = Request(DIALECTS[stream.dialect].as_chat(body)) if body else stream.request
            streams.append(replace(stream, request=request))
    if not streams:
        why = why_unreadable(unread[0]) if unread else "no request in it went to a model"
        raise StreamcheckError(f"this cassette or HAR file has no reply that can be read: {why}")
    return [replace(stream, unread_responses=len(unread)) for stream in streams]


def _read_clean(data: bytes, source: str) -> list[Stream]:
    """Read the data as a server's own bytes, or return nothing at the first sign that it is not."""
    return _read_clean_pieces(data, split_into_reads(data), lambda: data, source)


def read_long_stream(start: bytes, file: BinaryIO, source: str) -> list[Stream]:
    """Do as `_read_clean` does, but hold neither the file nor its ordinary events in memory."""

    def pieces() -> Iterator[bytes]:
        # The second line is usually the blank one that ends an event, which is quicker to split.
        while piece := file.read(_PIECE_BYTES) + file.readline() + file.readline():
            yield piece

    @cache
    def whole() -> bytes:
        file.seek(0)
        return file.read()

    return _read_clean_pieces(start, pieces(), whole, source, keeps_events=False)


def _read_clean_pieces(
    first_bytes: bytes,
    reads: Iterable[bytes],
    whole: Callable[[], bytes],
    source: str,
    *,
    keeps_events: bool = True,
) -> list[Stream]:
    """`whole` returns all the data. It is called only if something is unusual."""
    if not (start := BODY_START.match(first_bytes)):
        return []
    reader, chunks = Reader(), []
    for read in reads:
        new_chunks = reader.feed(read)
        if reader.ignored_lines or any(map(attrgetter("unreadable"), new_chunks)):
            return []
        chunks += new_chunks
        if chunks and not keeps_events:  # An event with another ID may start a second stream.
            forget_events(chunks, len(new_chunks), having=reply_id_in(chunks[0]))
    chunks += reader.finish()  # This may ignore a truncated last line, which a clean file can have.
    stream = stream_of_chunks(reader, chunks, source)
    # `Reader` takes every JSON line for an event, but in a log such a line may be anything.
    is_json_lines = start[1] == b'{"'
    is_json_log = is_json_lines and not all(map(_has_choices_or_usage, chunks))
    if not reader.recognised or is_json_log or _has_error_on_bare_line(stream, whole):
        return []
    if is_json_lines and chunks and dialect_of_reply(json_or_none(chunks[0].raw)):
        return []
    odd_events = list(islice(find_odd_events(stream), _PROBLEM_CHUNKS_TO_SEARCH))
    if any(is_reply and b"\n" + raw in whole() for raw, is_reply in odd_events):
        return []
    streams = _split(whole(), source) if odd_events or may_be_several(stream) else [stream]
    if not reader.ignored_lines:
        unread = _lines_of_unknown_events(stream, whole)
        return [replace(each, unread_lines=unread) for each in streams] if unread else streams
    before, _, last_line = whole().rstrip().rpartition(b"\n")
    is_truncated_event = last_line.startswith(b'{"' if is_json_lines else b"data:")
    if not is_truncated_event or b"..." in last_line or "…".encode() in last_line:
        return []
    unread = [before.count(b"\n") + 2]
    return [
        replace(each, ignored_lines=reader.ignored_lines, unread_lines=unread) for each in streams
    ]


def _lines_of_unknown_events(stream: Stream, whole: Callable[[], bytes]) -> list[int]:
    """Find the first few events of no known dialect that seem to have some of the reply."""
    empty = (each for each in filterfalse(attrgetter("choices"), stream.chunks) if not each.error)
    unknown = (c.raw for c in empty if may_hide_text(c.raw) and not dialect_of(json_or_none(c.raw)))
    first_few = islice(unknown, _PROBLEM_CHUNKS_TO_SEARCH)
    return sorted({whole().count(b"\n", 0, max(whole().find(raw), 0)) + 1 for raw in first_few})


def _has_choices_or_usage(chunk: Chunk) -> bool:
    return bool(chunk.choices) or chunk.completion_tokens is not None


def _has_error_on_bare_line(stream: Stream, whole: Callable[[], bytes]) -> bool:
    """Whether an error has no `data:` before it, so that it may be a log's and not the server's."""
    chunks = stream.problem_chunks[:_PROBLEM_CHUNKS_TO_SEARCH]
    return any(b"\n" + chunk.raw in whole() for chunk in chunks if chunk.error)


def _split(data: bytes, source: str) -> list[Stream]:
    from streamcheck.sources.splitting import split_into_streams

    reader = EventReader()
    events = [event for read in split_into_reads(data) for event in reader.feed(read)]
    events += reader.finish()
    groups = ([events[n] for n in positions] for positions in split_into_streams(events))
    return [stream for group in groups if (stream := stream_of_events(group, source))]
