"""Drops the bytes of a long stream's events, which are most of its size in memory."""

from collections.abc import Sequence

from msgspec.structs import force_setattr

from streamcheck.model.stream import Chunk

_KEPT_AT_EACH_END = 16
"""The server, the reply's ID and the usage are read from the first and the last few events."""


def only_ends(text_events: list[bytes]) -> list[bytes]:
    """Empty the middle of a run of text events. That is quicker than `forget_events` afterwards."""
    kept = [*text_events]
    middle = slice(_KEPT_AT_EACH_END, -_KEPT_AT_EACH_END)
    kept[middle] = [b""] * len(kept[middle])
    return kept


def forget_events(chunks: Sequence[Chunk], added: int, *, having: bytes = b"") -> None:
    """Empty `raw` in the chunks that the last `added` ones have pushed away from the end.

    An event is kept if it is an error, has neither text nor token IDs, or lacks `having`. The
    chunks are changed in place, so the caller must not have passed them on yet.
    """
    end = max(len(chunks) - _KEPT_AT_EACH_END, 0)
    passed = chunks[max(end - added, _KEPT_AT_EACH_END) : end]
    for chunk in passed:
        if not chunk.raw or chunk.error is not None:
            continue
        if chunk.choices and (not having or having in chunk.raw):
            sent = chunk.choices[0]
            if sent.token_ids or any(sent.delta):
                force_setattr(chunk, "raw", b"")
