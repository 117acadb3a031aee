"""Compares senders with one another."""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations, islice, zip_longest
from typing import NamedTuple

from streamcheck.judge.findings import Column
from streamcheck.model.reply import Reply, Track
from streamcheck.model.wording import shared_start
from streamcheck_parsers.boundary import Delta


class Place(NamedTuple):
    chunk: int
    choice: int


class Likeness(NamedTuple):
    same_deltas: bool
    parting: Place | None
    """None if the replies are the same in the end."""


def likeness(server: Column, replayed: Column) -> Likeness:
    return Likeness(_deltas(server) == _deltas(replayed), first_parting([server, replayed]))


def _deltas(column: Column) -> dict[Place, Delta]:
    """A call's ID is random, so it does not count."""
    return {
        Place(part.chunk, part.choice): part.delta._replace(
            tool_calls=tuple(call._replace(id=None) for call in part.delta.tool_calls)
        )
        for parts in column.stream.choices.values()
        for part in parts
        if any(part.delta)
        and (part.token_ids or part.delta.content != column.stream.request.echoed)
    }


def first_parting(columns: Sequence[Column]) -> Place | None:
    """Find the first chunk in which one sends something that another never sends in that place.

    Text is compared as it accumulates and without its whitespace, so a parser that merely waits
    longer, or trims beside a marker, does not part from the others.
    """
    places = (
        Place(chunk, choice)
        for one, other in combinations(columns, 2)
        for choice in one.evidence.keys() & other.evidence.keys()
        for chunk in partings(one.evidence[choice].reply, other.evidence[choice].reply)
    )
    return min(places, default=None)


def partings(one: Reply, other: Reply) -> Iterator[int]:
    pairs = [(one.tracks[channel], other.tracks[channel]) for channel in one.tracks]
    for calls in zip_longest(one.calls, other.calls):
        if None in calls or calls[0].name != calls[1].name:
            yield min(call.chunk for call in calls if call)
        else:
            pairs.append((calls[0].arguments, calls[1].arguments))
    for tracks in pairs:
        same = shared_start(*("".join(track.text.split()) for track in tracks))
        for track in tracks:
            yield from _chunk_after(track, same)


def _chunk_after(track: Track, count: int) -> Iterator[int]:
    """Yield the chunk of the character that follows `count` others, whitespace aside, if any."""
    for found in islice(re.finditer(r"\S", track.text), count, count + 1):
        yield track.chunk_at(found.start())
