"""The ways in which an engine can step one reply, and which of two is the simpler.

In every schedule the first token goes alone, and the last step finishes the reply.
"""

import random
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

MOST_HELD = 48
INTERVALS = (*range(1, 17), None)
"""None is the whole reply at once."""
_BURSTS = 100
_LONGEST_BURST = 8
_LONG_REPLY = 160
_AROUND_MARKER = 20
_MOST_MARKERS = 12


class Schedule(NamedTuple):
    ends: tuple[int, ...]
    """How many tokens have come when each step ends."""
    hold_back: int = 0
    cut: bool = False
    """The token limit ends the reply at the last of `ends`."""

    @property
    def sizes(self) -> list[int]:
        return [end - start for start, end in pairwise((0, *self.ends))]

    def complexity(self) -> tuple[int, ...]:
        """Simplest is no cut, then the fewest tokens sharing a step, then the least held back."""
        merged = self.ends[-1] - len(self.ends)
        return self.cut, merged, self.hold_back, self.ends[-1], *self.sizes


class Space:
    """The schedules of a reply. In a long one, steps end only near its markers and its two ends."""

    def __init__(self, length: int, markers: Sequence[int]) -> None:
        self.length = length
        self.focus: Collection[int] = range(1, length + 1)
        if length > _LONG_REPLY:
            half = _MOST_MARKERS // 2
            anchors = {0, length, *markers[:half], *markers[-half:]}
            near = {at + n for at in anchors for n in range(-_AROUND_MARKER, _AROUND_MARKER + 1)}
            self.focus = {count for count in near if 0 < count <= length}
        self.places = sorted(self.focus)
        self.plain = Schedule(tuple(self.places))

    def ending_at(
        self, ends: Iterable[int], hold_back: int = 0, cut: int | None = None
    ) -> Schedule:
        last = cut or self.length
        kept = {end for end in ends if end < last and end in self.focus}
        return Schedule(tuple(sorted({1, *kept, last})), hold_back, cut is not None)

    def regular(self, interval: int | None, hold_back: int) -> Schedule:
        ends = (end for end in self.places if interval and (end - 1) % interval == 0)
        return self.ending_at(ends, hold_back)

    def in_full(self, interval: int | None, hold_back: int, cut: int | None) -> Schedule:
        """Return what a server with these settings really does, also far from any marker."""
        last = cut or self.length
        return Schedule((*range(1, last, interval or last), last), hold_back, cut is not None)

    def all(self, seed: int) -> Iterator[Schedule]:
        """The most telling come first, since a budget may end the sweep."""
        yield from (self.regular(interval, 0) for interval in INTERVALS)
        yield from (self.regular(1, held) for held in range(1, MOST_HELD + 1))
        yield from (self.ending_at([end]) for end in self.places)
        yield from (self.ending_at(self.places, cut=end) for end in self.places[:-1])
        chance = random.Random(seed)
        for _ in range(_BURSTS):
            ends, at = [], 0
            while at < len(self.places):
                ends.append(self.places[at])
                at += chance.randint(1, _LONGEST_BURST)
            yield self.ending_at(ends)
        grouped = [self.regular(interval, 0) for interval in INTERVALS[1:]]
        for held in range(1, MOST_HELD + 1):
            yield from (schedule._replace(hold_back=held) for schedule in grouped)
