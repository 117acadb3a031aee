"""Decodes one choice's tokens, and rebuilds the steps in which vLLM hands them to its parser.

Every offset here counts characters of `Generation.text`, which has all the tokens, special or not.
"""

import codecs
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, compress, count, pairwise
from operator import attrgetter
from typing import NamedTuple

from streamcheck.model.request import Request
from streamcheck.model.stream import Part
from streamcheck.model.tokens import TokenTable
from streamcheck_parsers.boundary import Step, Token
from streamcheck_parsers.families import MARKERS


class Spelling:
    """The text that tokens spell, and what is left of it when some of them are hidden."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        self.tokens = tokens
        self._ids = list(map(attrgetter("id"), tokens))
        self.kinds = dict(zip(self._ids, tokens, strict=True))
        """Each token once, by its ID."""
        plain = {i: token.text for i, token in self.kinds.items()}
        self.texts = list(map(plain.__getitem__, self._ids))
        """What each token adds. Until a character is finished, that is nothing at all."""
        self.unfinished = ""
        partial = {i for i, text in plain.items() if "\ufffd" in text}
        done = 0
        for start in self.places_of(partial):
            done = self._join_characters(start) if start >= done else done
        self.ends = list(accumulate(map(len, self.texts)))

    def places_of(self, ids: Collection[int]) -> Iterator[int]:
        return compress(count(), map(ids.__contains__, self._ids) if ids else ())

    def _join_characters(self, start: int) -> int:
        """Decode from this token on until no character is open, and return where that is."""
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        held: list[str] = []
        for n in range(start, len(self.tokens)):
            if self.tokens[n].special:
                continue
            held.append(decoder.decode(self.tokens[n].data or b""))
            self.texts[n] = ""
            # The engine's only sign of an unfinished character is U+FFFD, so a real one waits too.
            if not (decoder.getstate()[0] or held[-1].endswith("\ufffd")):
                self.texts[n] = "".join(held)
                return n + 1
        self.unfinished = "".join(held) + decoder.decode(b"", final=True)
        return len(self.tokens)

    def special(self, chosen: Callable[[Token], bool]) -> Iterator[int]:
        """Yield the place of each special token of those chosen."""
        return (n for n in self._special if chosen(self.tokens[n]))

    @cached_property
    def _special(self) -> list[int]:
        return list(self.places_of({i for i, token in self.kinds.items() if token.special}))

    def hiding(self, hides: Callable[[Token], bool], count: int) -> "Shown":
        """Return the text of the first `count` tokens, without the special ones that are hidden."""
        texts, ends = self.texts[:count], self.ends[:count]
        if hidden := [n for n in self.special(hides) if n < count]:
            for n in hidden:
                texts[n] = ""
            ends = list(accumulate(map(len, texts)))
        return Shown("".join(texts), ends, self.ends)


class Shown(NamedTuple):
    text: str
    ends: list[int]
    full_ends: list[int]

    def after(self, count: int) -> int:
        """Return the length of the text of the first `count` tokens."""
        count = min(count, len(self.ends))
        return self.ends[count - 1] if count else 0

    def in_full(self, offset: int) -> int:
        """Turn an offset in this text into one in the full text, past any token hidden there."""
        count = bisect_right(self.ends, offset)
        return offset + (self.full_ends[count - 1] - self.ends[count - 1] if count else 0)


class StopHit(NamedTuple):
    text: str
    start: int
    """Its offset in the shown text."""
    token_count: int
    """How many tokens it took to spell it."""


@dataclass
class Generation:
    spelling: Spelling
    text: str
    end: int
    """Where the reply ends: a stop string, an unfinished character or the stop token follows."""
    stop: StopHit | None
    stop_token: Token | None
    cut: bool
    """The token limit ended it."""
    skips_special: bool
    finish_reason: str | None
    ids: list[tuple[int, ...]]
    """For each step, its IDs."""
    shown: str
    offsets: list[int]
    """For each step, where in `shown` its text ends."""
    chunks: list[int]
    spelled: list[int]
    """For each step, where the text of its IDs ends."""
    released: list[int]
    """For each step, where the text that the parser has got ends."""

    @property
    def tokens(self) -> Sequence[Token]:
        return self.spelling.tokens

    @cached_property
    def steps(self) -> list[Step]:
        texts = (self.shown[start:end] for start, end in pairwise([0, *self.offsets]))
        steps = list(map(Step, self.ids, texts))
        steps[-1] = steps[-1]._replace(finish_reason=self.finish_reason)
        return steps

    def step_spelling(self, offset: int) -> int:
        return min(bisect_right(self.spelled, offset), len(self.chunks) - 1)

    def step_releasing(self, offset: int) -> int:
        return min(bisect_right(self.released, offset), len(self.chunks) - 1)

    def chunk_releasing(self, offset: int) -> int:
        return self.chunks[self.step_releasing(offset)]

    def held_back(self, chunk: int) -> str:
        """Return the text that the IDs had spelled by this chunk, and the parser had not got."""
        step = bisect_right(self.chunks, chunk) - 1
        return (
            self.text[self.released[step] : min(self.spelled[step], self.end)] if step >= 0 else ""
        )

    def spelled_by(self, chunk: int) -> int:
        """Return how much text had been generated when this chunk was sent."""
        count = bisect_right(self.chunks, chunk)
        return len(self.text) if count == len(self.chunks) else self.spelled[max(count - 1, 0)]


def stepping_parts(parts: Sequence[Part]) -> list[Part]:
    """Return the parts that stand for a step: the role chunk, for one, does not."""
    return [part for part in parts if part.token_ids or part.finish_reason]


def rebuild(
    parts: Sequence[Part], table: TokenTable, request: Request, *, skip_special: bool
) -> Generation:
    parts = stepping_parts(parts)
    last = parts[-1]
    ids = [part.token_ids or () for part in parts]
    tokens = table.each(chain.from_iterable(ids))
    stop_token = tokens[-1] if tokens and _is_stop_token(tokens[-1], last, request) else None
    spelling = Spelling(tokens)
    written = len(tokens) - bool(stop_token)
    body = "".join(spelling.texts[:written])
    shown = spelling.hiding(
        lambda _: skip_special, len(tokens) if request.includes_stop else written
    )
    stop = _find_stop(shown, request, last.stop_reason)
    limit = len(shown.text)
    if stop:
        limit = stop.start + (len(stop.text) if request.includes_stop else 0)

    taken = list(accumulate(map(len, ids)))
    spelled = list(map([0, *spelling.ends].__getitem__, taken))
    lengths = [0, *shown.ends, len(shown.text)]
    offsets = list(map(lengths.__getitem__, taken))
    if hold_back := request.hold_back:
        offsets = [max(offset - hold_back, 0) for offset in offsets]
        offsets[-1] = lengths[taken[-1]] if last.finish_reason else offsets[-1]
    over = bisect_right(offsets, limit)
    offsets[over:] = [limit] * (len(offsets) - over)
    # Up to the first hidden token the two texts are one, and mostly that is the stop token.
    same = bisect_left(
        range(len(offsets)), True, key=lambda n: shown.in_full(offsets[n]) > offsets[n]
    )
    released = offsets[:same] + list(map(min, map(shown.in_full, offsets[same:]), spelled[same:]))

    ran_out = len(tokens) >= (request.max_tokens or len(tokens) + 1) and not (stop or stop_token)
    cut = last.finish_reason == "length" or ran_out
    return Generation(
        spelling=spelling,
        text=body + spelling.unfinished + (stop_token.text if stop_token else ""),
        end=min(shown.in_full(limit), len(body)),
        stop=stop,
        stop_token=stop_token,
        cut=cut,
        skips_special=skip_special,
        finish_reason=last.finish_reason
        and ("length" if cut else _engine_finish(last.finish_reason)),
        ids=ids,
        shown=shown.text,
        offsets=offsets,
        chunks=[part.chunk for part in parts],
        spelled=spelled,
        released=released,
    )


def _engine_finish(finish_reason: str) -> str:
    """The engine knows nothing of calls: the server renames its finish afterwards."""
    return "stop" if finish_reason == "tool_calls" else finish_reason


def _is_stop_token(token: Token, last: Part, request: Request) -> bool:
    if last.finish_reason in (None, "length", "abort", "error") or isinstance(
        last.stop_reason, str
    ):
        return False
    if token.id == last.stop_reason or token.id in request.items("stop_token_ids"):
        return True
    return token.added and token.text not in MARKERS


def _find_stop(shown: Shown, request: Request, stop_reason: str | int | None) -> StopHit | None:
    unchecked = shown.after(max(request.number("min_tokens") or 0, 0))
    hits = [
        StopHit(stop, start, bisect_left(shown.ends, start + len(stop)) + 1)
        for stop in (
            [stop_reason] if stop_reason and isinstance(stop_reason, str) else request.stops
        )
        if (start := shown.text.find(stop, max(unchecked - len(stop) + 1, 0))) >= 0
    ]
    return min(hits, key=lambda hit: hit.start + len(hit.text), default=None)
