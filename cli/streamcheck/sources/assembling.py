"""Makes a `Stream` of one stream's events, or of a non-streamed reply."""

import re
from collections.abc import Iterator, Sequence
from itertools import repeat
from operator import attrgetter

from msgspec.structs import replace

from streamcheck.model.request import Request
from streamcheck.model.stream import Chunk, Form, Stream
from streamcheck.wire import Dialect, Reader
from streamcheck.wire.dialects import dialect_of, dialect_of_reply
from streamcheck.wire.payloads import json_or_none
from streamcheck.wire.replies import NOT_STREAMED, as_only_chunk
from streamcheck.wire.sse import Event

_COMPLETIONS_DIALECTS = {"chat", "completions"}
"""These share a decoder, so each can read the other's events."""
_REPLY_ID = re.compile(rb'"id": ?"[^"]*+"')
_REPLY_FIELD = re.compile(
    rb'"(?:content|delta|text|tool_calls|reasoning\w*)": ?(?:"[^"]|[\[{][^\]}])'
)


def stream_of_events(events: list[Event], source: str) -> Stream | None:
    """Return None if no event shows that they are a stream."""
    reader = Reader()
    chunks = reader.decode_events(events)
    return stream_of_chunks(reader, chunks, source) if reader.recognised else None


def stream_of_chunks(reader: Reader, chunks: Sequence[Chunk], source: str) -> Stream:
    stream = Stream(
        source,
        chunks,
        Request(known=False),
        dialect=reader.dialect.name,
        sent_done=reader.sent_done,
        ignored_lines=reader.ignored_lines,
    )
    has_gap = stream.first_unreadable is not None
    return replace(stream, has_gap=has_gap, is_excerpt=has_gap or _lacks_beginning(stream))


def stream_of_reply(body: bytes, dialect: Dialect, source: str, form: Form = "reply") -> Stream:
    """The rules are written for streams, so a non-streamed reply becomes a stream of one chunk."""
    chunk, request = as_only_chunk(dialect.decode_reply(body)), Request(known=False)
    return Stream(source, [chunk], request, dialect=dialect.name, form=form, unchecked=NOT_STREAMED)


def twin_as_reply(stream: Stream, twin: Chunk) -> Stream:
    """Return a stream's twin as an input of its own, with the same request and token table."""
    chunks = [as_only_chunk(twin)]
    return replace(stream, chunks=chunks, twin=None, form="reply", unchecked=NOT_STREAMED)


def leaving_unchecked(stream: Stream, reason: str, *rules: str) -> Stream:
    """Return the stream with these rules skipped, as what they look at is not in the file."""
    return replace(stream, unchecked={**stream.unchecked, **dict.fromkeys(rules, reason)})


def may_hide_text(event: bytes) -> bool:
    """Say whether an event that is of no known dialect seems to have some of a reply."""
    return bool(_REPLY_FIELD.search(event))


def find_odd_events(stream: Stream) -> Iterator[tuple[bytes, bool]]:
    """Yield each event that is of another dialect or is a whole reply, and whether it is a reply.

    The stream's decoder gets nothing out of such an event, so only empty chunks are parsed again.
    """
    for chunk in stream.chunks:
        sent = chunk.choices[0] if chunk.choices else None
        if sent and (sent.token_ids or any(sent.delta)):
            continue
        event = json_or_none(chunk.raw)
        if dialect := dialect_of(event):
            if {dialect.name, stream.dialect} not in ({stream.dialect}, _COMPLETIONS_DIALECTS):
                yield chunk.raw, False
        elif dialect_of_reply(event):
            yield chunk.raw, True


def may_be_several(stream: Stream) -> bool:
    """Rule out quickly that the chunks are of several streams, as `splitting.py` is much slower."""
    chunks, opens = stream.chunks, attrgetter("opens_stream")
    if stream.dialect == "ollama" and len(set(map(attrgetter("model"), chunks))) > 1:
        return True
    has_ids = chunks and stream.dialect in _COMPLETIONS_DIALECTS
    if not (reply_id := reply_id_in(chunks[0]) if has_ids else None):
        return any(map(opens, chunks[1:]))
    if -1 in map(bytes.find, filter(None, map(attrgetter("raw"), chunks)), repeat(reply_id)):
        return True
    # With one ID throughout, another stream can start only with a role, after a finish.
    finishes = filter(attrgetter("finish_reason"), stream.by_choice[min(stream.by_choice)])
    first_finish = next((sent.chunk for sent in finishes), 1)
    return any(map(opens, chunks[first_finish:]))


def reply_id_in(chunk: Chunk) -> bytes:
    """Return the event's ID with its key, as they were sent, or nothing if it has none."""
    found = _REPLY_ID.search(chunk.raw)
    return found[0] if found else b""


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
