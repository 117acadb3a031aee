"""Assigns tokens to the chunks of a stream that did not say which tokens came in which."""

from bisect import bisect_left
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from streamcheck.model.decoded_tokens import DecodedTokens
from streamcheck.model.generation import TokenOrigin
from streamcheck.model.stream import ChunkChoice, Stream
from streamcheck.model.tokens import Prompt, TokenTable

_LONGEST_MARKUP = 400
"""How many characters of markup may lie between the texts of two deltas."""


class AssignedTokens(NamedTuple):
    """Each choice's deltas with token IDs beside them, wherever those IDs were found."""

    by_choice: Mapping[int, Sequence[ChunkChoice]]
    table: TokenTable
    prompt: Prompt
    origin: TokenOrigin = TokenOrigin.CHUNK_IDS
    missing_tokens: int | None = 0


def text_sent_in(stream: Stream) -> str:
    """Return the reasoning, content and arguments of all the deltas, joined."""
    deltas = (entry.delta for entries in stream.by_choice.values() for entry in entries)
    return "".join(r + c + "".join(call.arguments for call in calls) for r, c, calls in deltas)


def assign_to_chunks(
    ids: Sequence[int], table: TokenTable, entries: Sequence[ChunkChoice]
) -> list[ChunkChoice]:
    """Give each chunk the tokens up to the end of its delta's text, and the last chunk the rest."""
    decoded = DecodedTokens(ids, table)
    text = "".join(decoded.texts)
    marker_ends = {end for i, end in zip(ids, decoded.ends, strict=True) if table[i].added}
    finish = next((entry for entry in entries if entry.finish_reason), None)
    last = finish or (entries[-1] if entries else None)
    assigned = []
    offset = taken = 0
    for entry in entries:
        reasoning, content, calls = entry.delta
        sent = (reasoning, content, *(text for c in calls for text in (c.name or "", c.arguments)))
        for piece in filter(None, sent):
            offset = _end_of(piece, text, offset, marker_ends)
        reached = bisect_left(decoded.ends, offset) + 1 if offset else 0
        end = len(ids) if entry is last else max(reached, taken)
        assigned.append(replace(entry, token_ids=tuple(ids[taken:end])))
        taken = end
    return assigned


def _end_of(piece: str, text: str, offset: int, marker_ends: Container[int]) -> int:
    """Return where this piece of a delta ends in the text, or `offset` if it is not found there."""
    words = piece.strip() or piece
    found = text.find(words, offset, offset + len(words) + _LONGEST_MARKUP)
    if words.isspace():  # Whitespace is everywhere, so it must come at once or after a marker.
        is_next = found == offset or found in marker_ends
        return found + len(words) if is_next else offset
    if found < 0:
        return offset
    with_space = piece.lstrip()
    return found + len(with_space if text.startswith(with_space, found) else words)
