"""Makes a `Stream` of one stream's events, or of a non-streamed reply."""

from collections.abc import Sequence

from msgspec.structs import replace

from streamcheck.model.request import Request
from streamcheck.model.stream import Chunk, Form, Stream
from streamcheck.wire import Dialect, Reader
from streamcheck.wire.sse import Event

_NOT_STREAMED = dict.fromkeys(
    ("desync", "event-order", "stall", "twin-mismatch"), "the reply was not streamed"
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
    reply = dialect.decode_reply(body)
    chunk = replace(
        reply,
        number=1,
        choices=tuple(replace(sent, chunk=1) for sent in reply.choices),
        findings=tuple(replace(each, chunk=1) for each in reply.findings if each.rule != "compat"),
    )
    request = Request(known=False)
    return Stream(
        source, [chunk], request, dialect=dialect.name, form=form, unchecked=_NOT_STREAMED
    )


def leaving_unchecked(stream: Stream, reason: str, *rules: str) -> Stream:
    """Return the stream with these rules skipped, as what they look at is not in the file."""
    return replace(stream, unchecked={**stream.unchecked, **dict.fromkeys(rules, reason)})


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
