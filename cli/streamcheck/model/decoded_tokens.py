"""Decodes token IDs one by one, as an engine's incremental detokenizer does."""

import codecs
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, compress, count, islice
from typing import NamedTuple

from streamcheck.model.tokens import TokenTable

_REPLACEMENT = "\ufffd"


class FilteredText(NamedTuple):
    """Decoded text with some special tokens left out, as under `skip_special_tokens`."""

    text: str
    ends: list[int]
    """For each token, where its text ends in this text."""
    full_ends: list[int]
    """For each token, where its text ends when nothing is left out."""

    def length_after(self, token_count: int) -> int:
        """Return the length of the text of the first `token_count` tokens."""
        token_count = min(token_count, len(self.ends))
        return self.ends[token_count - 1] if token_count else 0

    def full_offset(self, offset: int) -> int:
        """Turn an offset in this text into one in the full text, after any token left out there."""
        before = bisect_right(self.ends, offset)
        return offset + (self.full_ends[before - 1] - self.ends[before - 1] if before else 0)

    def full_offsets(self, offsets: Sequence[int]) -> list[int]:
        """Apply `full_offset` to ascending offsets."""
        # The two texts are the same up to the first token left out, which is usually the last.
        same = bisect_left(offsets, True, key=lambda offset: self.full_offset(offset) > offset)
        return [*offsets[:same], *map(self.full_offset, offsets[same:])]


class DecodedTokens:
    """The text that each token adds.

    A token that ends inside a UTF-8 character adds nothing. Its text comes with the token that
    completes the character.
    """

    def __init__(self, ids: Sequence[int], table: TokenTable) -> None:
        self.ids = ids
        self.by_id = {token_id: table[token_id] for token_id in set(ids)}
        text_by_id = {token_id: token.text for token_id, token in self.by_id.items()}
        self.texts = list(map(text_by_id.__getitem__, ids))
        self.unfinished = ""
        """The text of the last tokens, if they never complete their character."""
        partial = {token_id for token_id, text in text_by_id.items() if _REPLACEMENT in text}
        joined_up_to = 0
        for start in self._positions_of(partial):
            if start >= joined_up_to:
                joined_up_to = self._join_split_character(start)
        self.ends = list(accumulate(map(len, self.texts)))
        """For each token, the length of all the text up to and including its own."""
        self._filtered: dict[tuple[int, tuple[int, ...]], FilteredText] = {}

    @cached_property
    def special_positions(self) -> tuple[int, ...]:
        """The position of each special token."""
        return tuple(self._positions_of({i for i, token in self.by_id.items() if token.special}))

    def splits_character(self, token_count: int) -> bool:
        """Say whether the first `token_count` tokens end inside a character."""
        last = token_count - 1
        return last >= 0 and not self.texts[last] and bool(self.by_id[self.ids[last]].data)

    def filtered(self, token_count: int, left_out: Sequence[int]) -> FilteredText:
        """Return the text of the first `token_count` tokens, without those at some positions.

        The result is cached, because a sweep asks for the same text under every schedule.
        """
        positions = tuple(position for position in left_out if position < token_count)
        if (token_count, positions) not in self._filtered:
            texts = self.texts[:token_count]
            for position in positions:
                texts[position] = ""
            # Up to the first token left out, which is usually the last, the ends are the same.
            ends = self.ends[: min(positions, default=token_count)]
            later = accumulate(map(len, texts[len(ends) :]), initial=ends[-1] if ends else 0)
            ends += islice(later, 1, None)
            self._filtered[token_count, positions] = FilteredText("".join(texts), ends, self.ends)
        return self._filtered[token_count, positions]

    def _positions_of(self, ids: Collection[int]) -> Iterator[int]:
        return compress(count(), map(ids.__contains__, self.ids) if ids else ())

    def _join_split_character(self, start: int) -> int:
        """Decode from this token until no character is open, and return the next position."""
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        held: list[str] = []
        for position in range(start, len(self.ids)):
            token = self.by_id[self.ids[position]]
            if token.special:
                continue
            held.append(decoder.decode(token.data or b""))
            self.texts[position] = ""
            # To vLLM any text that ends in U+FFFD is unfinished, so a real U+FFFD waits too.
            if not (decoder.getstate()[0] or held[-1].endswith(_REPLACEMENT)):
                self.texts[position] = "".join(held)
                return position + 1
        self.unfinished = "".join(held) + decoder.decode(b"", final=True)
        return len(self.ids)
