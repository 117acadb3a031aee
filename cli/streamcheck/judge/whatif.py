"""Steps the same tokens as a server with another stream interval or stop string would have."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, pairwise
from sys import maxsize

from msgspec import structs

from streamcheck.errors import StreamcheckError
from streamcheck.judge.generation import rebuild, stepping_parts
from streamcheck.model.request import Request
from streamcheck.model.stream import Chunk, Part, Stream
from streamcheck.model.wording import count, quote, shorten
from streamcheck_parsers.boundary import Delta


@dataclass(frozen=True)
class WhatIf:
    """With nothing set, it leaves the steps as they were."""

    interval: int | None = None
    stops: Sequence[str] | None = None
    """In the place of the request's."""
    edits: tuple[tuple[int, int, bool], ...] = ()
    """A choice, a count of its tokens, and whether a step is to end after them."""

    sizes: Sequence[int] | None = None
    """The tokens in each of the first steps. The steps after them have one each."""
    max_tokens: int | None = None

    def __str__(self) -> str:
        settings = [f"stream interval {self.interval}"] if self.interval else []
        if self.stops is not None:
            settings += [f"stop {quote(stop)}" for stop in self.stops if stop] or ["no stop string"]
        if self.sizes is not None:
            settings.append(f"steps {shorten(write_sizes(self.sizes))}")
        if self.max_tokens:
            settings.append(f"cut after {count(self.max_tokens, 'token')}")
        if self.edits:
            settings.append(f"{count(len(self.edits), 'step')} merged or split")
        return ", ".join(settings)

    def merging(self, stepped: Stream, chunk: int, choice: int) -> "WhatIf":
        """Return this, with that chunk's step joined to the next."""
        start, end = token_range(stepped, chunk, choice)
        if start == end or end == token_range(stepped, maxsize, choice)[1]:
            raise StreamcheckError("there are not two steps to merge here")
        return replace(self, edits=(*self.edits, (choice, end, False)))

    def splitting(self, stepped: Stream, chunk: int, choice: int) -> "WhatIf":
        """Return this, with the first token of that chunk's step in a step of its own."""
        start, end = token_range(stepped, chunk, choice)
        if end - start < 2:
            raise StreamcheckError("only a step of several tokens can be split")
        return replace(self, edits=(*self.edits, (choice, start + 1, True)))


AS_IT_WAS = WhatIf()


def read_sizes(text: str) -> list[int]:
    """Read step sizes such as `1x13,2`: thirteen steps of one token, then one of two."""
    sizes: list[int] = []
    for word in text.replace(" ", "").split(","):
        found = re.fullmatch(r"([1-9][0-9]{0,6})(?:x([1-9][0-9]{0,5}))?", word)
        if not found:
            raise StreamcheckError(f"--steps takes sizes such as 1x13,2,5, not {quote(text)}")
        sizes += [int(found[1])] * int(found[2] or 1)
    return sizes


def write_sizes(sizes: Sequence[int]) -> str:
    runs = [(size, len(list(run))) for size, run in groupby(sizes)]
    if len(runs) > 1 and runs[-1][0] == 1:
        runs.pop()
    return ",".join(f"{size}x{times}" if times > 1 else str(size) for size, times in runs)


def token_range(stream: Stream, chunk: int, choice: int) -> tuple[int, int]:
    """Return how many of the choice's tokens came before this chunk, and with it."""
    sizes = [(part.chunk, len(part.token_ids or ())) for part in stream.choices.get(choice, ())]
    start = sum(size for number, size in sizes if number < chunk)
    return start, start + sum(size for number, size in sizes if number == chunk)


def chunk_of_token(stream: Stream, index: int, choice: int) -> int:
    parts = stream.choices.get(choice, [])
    ends = accumulate(len(part.token_ids or ()) for part in parts)
    return next((p.chunk for p, end in zip(parts, ends, strict=True) if end > index), maxsize)


def restepped(stream: Stream, what_if: WhatIf) -> Stream:
    """Return the stream's tokens in their new chunks. No server sent those, so none has a delta."""
    request = stream.request
    if what_if.stops is not None:
        request = request.replacing(stop=[stop for stop in what_if.stops if stop])
    if what_if.max_tokens:
        request = request.replacing(max_completion_tokens=None, max_tokens=what_if.max_tokens)
    choices = [stepping_parts(parts) for parts in stream.choices.values()]
    choices = [parts for parts in choices if parts]
    first = min(parts[0].chunk for parts in choices)
    new_parts = []
    for rank, parts in enumerate(choices):
        total = sum(len(part.token_ids or ()) for part in parts)
        if what_if.max_tokens and (
            what_if.max_tokens < total
            or (what_if.max_tokens == total and not parts[-1].finish_reason)
        ):
            parts = _first_tokens(parts, what_if.max_tokens, "length", None)
        if what_if.stops is not None:
            parts = _stopped(parts, stream, request)
        if what_if.interval or what_if.edits or what_if.sizes is not None:
            parts = _regrouped(parts, what_if, first + rank, len(choices))
        new_parts += [structs.replace(part, delta=Delta()) for part in parts]
    new_parts.sort(key=lambda part: part.chunk)
    chunks = [Chunk(part.chunk, (part,)) for part in new_parts]
    chunks[0] = structs.replace(chunks[0], model=stream.model, prompt_ids=stream.prompt_ids)
    return replace(stream, chunks=chunks, request=request, twin=None, local=None)


def _stopped(parts: list[Part], stream: Stream, request: Request) -> list[Part]:
    """End the parts at the token that completes one of the request's stop strings."""
    if isinstance(parts[-1].stop_reason, str):
        parts = [*parts[:-1], structs.replace(parts[-1], stop_reason=None)]
    skip_special = not request.is_set("skip_special_tokens", False)
    stop = rebuild(parts, stream.tokens, request, skip_special=skip_special).stop
    return _first_tokens(parts, stop.token_count, "stop", stop.text) if stop else parts


def _first_tokens(parts: list[Part], left: int, finish_reason: str, stop: str | None) -> list[Part]:
    kept = []
    for part in parts:
        ids = (part.token_ids or ())[:left]
        kept.append(structs.replace(part, token_ids=ids))
        if not (left := left - len(ids)):
            break
    return [*kept[:-1], structs.replace(kept[-1], finish_reason=finish_reason, stop_reason=stop)]


def _regrouped(parts: list[Part], what_if: WhatIf, first_chunk: int, stride: int) -> list[Part]:
    """Under an interval the first token goes alone, and the last step takes what is left."""
    ids = tuple(token_id for part in parts for token_id in part.token_ids or ())
    ends = set(accumulate(len(part.token_ids or ()) for part in parts))
    if what_if.interval:
        ends = set(range(1, len(ids), what_if.interval))
    if what_if.sizes is not None:
        ends = {*accumulate(what_if.sizes), *range(sum(what_if.sizes), len(ids))}
    for choice, tokens, ends_there in what_if.edits:
        if choice == parts[0].choice:
            (ends.add if ends_there else ends.discard)(tokens)
    edges = [0, *sorted(end for end in ends if 0 < end < len(ids)), len(ids)]
    groups = [ids[start:end] for start, end in pairwise(edges)]
    last = parts[-1]
    regrouped = [
        Part(first_chunk + n * stride, last.choice, Delta(), group)
        for n, group in enumerate(groups)
    ]
    ending = structs.replace(
        regrouped[-1], finish_reason=last.finish_reason, stop_reason=last.stop_reason
    )
    return [*regrouped[:-1], ending]
