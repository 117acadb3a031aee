"""Presents a non-streamed reply as a stream of one chunk, as the rules are written for streams."""

from msgspec.structs import replace

from streamcheck.model.stream import Chunk

NOT_STREAMED = dict.fromkeys(
    ("desync", "event-order", "stall", "twin-mismatch"), "the reply was not streamed"
)
"""The rules that cannot judge such a reply, as `Stream.unchecked` takes them."""


def as_only_chunk(reply: Chunk) -> Chunk:
    return replace(
        reply,
        number=1,
        choices=tuple(replace(sent, chunk=1) for sent in reply.choices),
        findings=tuple(replace(each, chunk=1) for each in reply.findings if each.rule != "compat"),
    )
