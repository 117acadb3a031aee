"""Finds where in the generated text each character of the reasoning and the content came from.

A channel that holds just what it should is settled by plain comparison, so no heuristic can ever
fault a healthy stream. What remains is walked in the order in which it was sent, with a cursor in
the generated text. At each fragment the walk looks a little ahead and takes the place that explains
most: by preference the one that a right parser would send next, else the nearest further on. Text
that fits nowhere is extra, and text that the cursor jumps over is missing.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from streamcheck.judge.generation import Generation
from streamcheck.judge.truth import Role, Span
from streamcheck.model.reply import CHANNELS, Channel, Reply, Turn

_LOOKAHEAD = 24
_CONVINCING = 4
"""Fewer characters than this may agree by chance."""
_REACH = 4096
"""How far past the cursor, and how far before the newest token, a place is searched for."""
_SKIPPABLE = 8
_SPACE = re.compile(r"\s*")


class Match(NamedTuple):
    """The generated text from `start` to `end` was sent in `channel`, at offset `at`."""

    channel: Channel
    at: int
    span: Span
    start: int
    end: int


class Extra(NamedTuple):
    channel: Channel
    at: int
    end: int
    near: int
    """Where the cursor stood in the generated text."""


def align(
    reply: Reply, generation: Generation, spans: Sequence[Span]
) -> tuple[list[Match], list[Extra]]:
    matches: list[Match] = []
    settled: set[Channel] = set()
    for channel in CHANNELS:
        exact = _exactly(reply.tracks[channel].text, channel, generation.text, spans)
        if exact is not None:
            matches += exact
            settled.add(channel)
    if len(settled) == len(CHANNELS):
        return matches, []
    taken = {match.span for match in matches}
    walk = _Walk(reply, generation, [span for span in spans if span not in taken])
    for turn in reply.turns:
        if turn.channel not in settled:
            walk.follow(turn)
    return matches + walk.matches, walk.extras


def shared_start(one: str, other: str) -> int:
    """Return the length of the start that two texts have in common."""
    if one == other:
        return len(one)
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _past_space(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at


def _exactly(sent: str, channel: Channel, text: str, spans: Sequence[Span]) -> list[Match] | None:
    matches = []
    at = 0
    for span in spans:
        if span.channel != channel:
            continue
        at = _past_space(sent, at)
        if sent.startswith(text[span.start : span.end], at):
            matches.append(Match(channel, at, span, span.start, span.end))
            at += span.end - span.start
        elif span.role is Role.TEXT:
            return None
    return matches if _past_space(sent, at) == len(sent) else None


class _Walk:
    def __init__(self, reply: Reply, generation: Generation, spans: Sequence[Span]) -> None:
        self.matches: list[Match] = []
        self.extras: list[Extra] = []
        self._reply = reply
        self._generation = generation
        self._spans = spans
        self._ends = [span.end for span in spans]
        self._text = _masked(generation.text, spans)
        self._cursor = 0

    def follow(self, turn: Turn) -> None:
        channel, at, stop = turn
        track = self._reply.tracks[channel]
        sent = track.text
        while at < stop:
            if sent[at].isspace() and self._may_differ_in_space(channel, sent[at]):
                at += 1
                continue
            first, last = track.fragment_at(at)
            ahead = sent[at : min(at + _LOOKAHEAD, stop)]
            newest = self._generation.spelled_by(track.chunk_at(at))
            place, score = self._best_place(ahead, channel, newest)
            believed = score >= min(_CONVINCING, len(ahead))
            if score and not believed:
                follows_on = (
                    at > first and place == self._cursor and self._just_matched(channel, at)
                )
                whole = score >= last - at and not sent[first:at].strip()
                believed = follows_on or (
                    whole and not self._resumes(sent[last:stop][:_CONVINCING])
                )
            if believed and (span := self._span_from(place)):
                at += self._take(channel, at, sent[at : min(last, at + _REACH)], place, span)
            else:
                self._add_extra(channel, at)
                at += 1

    def _span_from(self, offset: int) -> Span | None:
        """Return the span that holds this offset, or else the next."""
        index = bisect_right(self._ends, offset)
        return self._spans[index] if index < len(self._spans) else None

    def _may_differ_in_space(self, channel: Channel, char: str) -> bool:
        span = self._span_from(self._cursor)
        if not span or self._cursor <= span.start:
            return True
        return span.channel != channel and self._text[self._cursor] != char

    def _places(self, channel: Channel) -> Iterator[tuple[int, Span]]:
        """Yield the cursor, and the starts of the spans that a right parser could send next."""
        index = bisect_right(self._ends, self._cursor)
        free = True
        for span in self._spans[index : index + _SKIPPABLE]:
            if free or span.channel == channel:
                yield max(span.start, self._cursor), span
            if span.role is Role.TEXT:
                if span.channel == channel:
                    return
                free = False

    def _best_place(self, ahead: str, channel: Channel, newest: int) -> tuple[int, int]:
        best = (0, False)
        place = self._cursor
        for start, span in self._places(channel):
            score = shared_start(ahead, self._text[start : start + len(ahead)])
            right = span.channel == channel
            # What follows a span is markup or another channel, so it need not agree.
            if right and span.role is Role.TEXT and start + score >= span.end:
                score = len(ahead)
            if score and (score, right) > best:
                best, place = (score, right), start
        score, longest = best[0], len(ahead)
        while score < longest:
            length = (score + longest + 1) // 2
            if (found := self._find(ahead[:length], newest)) >= 0:
                place, score = found, length
            else:
                longest = length - 1
        return place, score

    def _find(self, words: str, newest: int) -> int:
        for start in (self._cursor, max(self._cursor, newest - _REACH)):
            end = min(start + _REACH, newest) + len(words) - 1
            if (found := self._text.find(words, start, end)) >= 0:
                return found
        return -1

    def _just_matched(self, channel: Channel, at: int) -> bool:
        last = self.matches[-1] if self.matches else None
        return bool(last and last.channel == channel and last.at + last.end - last.start == at)

    def _resumes(self, following: str) -> bool:
        """Say whether the text after a doubtful fragment goes on at the cursor without it."""
        return bool(following.strip()) and self._text.startswith(following, self._cursor)

    def _take(self, channel: Channel, at: int, sent: str, start: int, span: Span) -> int:
        """Match as much of `sent` as lies in one span, and return its length."""
        limit = span.start if start < span.start else span.end
        length = shared_start(sent, self._text[start : min(limit, start + len(sent))])
        self._cursor = start + length
        if start >= span.start:
            last = self.matches[-1] if self._just_matched(channel, at) else None
            if last and last.span == span and last.end == start:
                self.matches[-1] = last._replace(end=self._cursor)
            else:
                self.matches.append(Match(channel, at, span, start, self._cursor))
        return length

    def _add_extra(self, channel: Channel, at: int) -> None:
        last = self.extras[-1] if self.extras else None
        sent = self._reply.tracks[channel].text
        if last and last.channel == channel and last.near == self._cursor:
            self.extras[-1] = last._replace(end=at + 1)
        elif not sent[at].isspace() or self._cursor:
            self.extras.append(Extra(channel, at, at + 1, self._cursor))


def _masked(text: str, spans: Sequence[Span]) -> str:
    """Blank out all but the spans and the whitespace, with a character that no delta can hold."""
    parts, at = [], 0
    for start, end in [*(span[:2] for span in spans), (len(text), len(text))]:
        parts += [re.sub(r"\S", "\ud800", text[at:start]), text[start:end]]
        at = end
    return "".join(parts)
