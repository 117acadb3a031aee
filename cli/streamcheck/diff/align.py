"""Finds where in the generated text each character of the reasoning and the content came from.

A channel that holds exactly what it should is settled by plain comparison, so no heuristic can ever
find a fault in a healthy stream.

Any other channel is walked in the order in which it was sent, with a cursor in the generated text.
At each fragment the walk looks a little ahead and takes the position that explains the most. It
prefers the position that a correct parser would send next, and otherwise the nearest one further
on. Sent text that fits nowhere is extra, and generated text that the cursor jumps over is missing.

Take the sample `stop-leak`, whose reasoning ends in `five.⏎</think>`. The reasoning that was sent
matches up to `fiv`, and leaves the cursor there. The next fragment is the content `n`. Alone it
could be anywhere, but with the text ahead it is `nk>⏎⏎Two plus`, which occurs only in the marker.
So the cursor jumps there: `e.` is missing, and `nk>` is matched to the marker, which is a leak.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from streamcheck.diff.expected import Label, Span
from streamcheck.model.finding import CHANNELS, Channel
from streamcheck.model.output import ChannelRun, Output
from streamcheck.model.steps import Steps
from streamcheck.model.wording import common_prefix_length

_LOOKAHEAD = 24
_CONVINCING_LENGTH = 4
"""Fewer characters than this may agree by chance."""
_SEARCH_WINDOW = 4096
"""How far past the cursor, and how far back from the end of the text so far, to search."""
_MOST_SPANS_SKIPPED = 8
_SPACE = re.compile(r"\s*")
_SHOULD_BE_SENT = (Label.TEXT, Label.STRAY_MARKER, Label.QUOTED_MARKER, Label.UNPARSED_MARKER)


class Match(NamedTuple):
    """The generated text from `start` to `end` was sent in `channel`, at offset `sent_start`."""

    channel: Channel
    sent_start: int
    span: Span
    start: int
    end: int

    @property
    def sent_end(self) -> int:
        return self.sent_start + self.end - self.start


class Extra(NamedTuple):
    """A range of a channel's text that matches no generated text."""

    channel: Channel
    sent_start: int
    sent_end: int
    cursor: int
    """Where the cursor stood in the generated text."""


class Missing(NamedTuple):
    """A range of generated text that is in neither channel."""

    span: Span
    start: int
    end: int


def align(output: Output, steps: Steps, spans: Sequence[Span]) -> tuple[list[Match], list[Extra]]:
    """Return the parts of the output that match the spans, and the parts that match nothing."""
    matches: list[Match] = []
    settled: set[Channel] = set()
    for channel, sent in output.channels.items():
        exact = _match_exactly(sent.text, channel, steps.generation.text, spans)
        if exact is not None:
            matches += exact
            settled.add(channel)
    if len(settled) == len(CHANNELS):
        return matches, []
    matched = {match.span for match in matches}
    spans = [span for span in spans if span not in matched]
    if matches and settled == {"reasoning"} and output.runs[0].channel == "reasoning":
        # Content that was sent after the reasoning began cannot be markup from before it.
        spans = [span for span in spans if span.end > matches[0].start or span.label is Label.TEXT]
    runs = [run for run in output.runs if run.channel not in settled]
    walk = _Walk(output, steps, spans, runs)
    if walk.extras:
        # In repetitive text one fault can look like two, so try to explain it as only lost text,
        # and as only extra text.
        others = [each(output, steps, spans, runs) for each in (_LostTextWalk, _ExtraTextWalk)]
        walk = min(walk, *others, key=_Walk.cost)
    return matches + walk.matches, walk.extras


def find_missing(spans: Sequence[Span], matches: Sequence[Match]) -> Iterator[Missing]:
    """Yield the ranges that should have been sent as text, and that no match covers."""
    by_span = defaultdict(list)
    for match in matches:
        by_span[match.span].append(match)
    for span in spans:
        if span.label not in _SHOULD_BE_SENT:
            continue
        at = span.start
        for match in by_span[span]:
            if match.start > at:
                yield Missing(span, at, match.start)
            at = match.end
        if at < span.end:
            yield Missing(span, at, span.end)


def _skip_space(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at


def _match_exactly(
    sent: str, channel: Channel, generated: str, spans: Sequence[Span]
) -> list[Match] | None:
    """Match a channel that is its spans in order, with any whitespace between, or return None."""
    matches = []
    at = 0
    for span in spans:
        if span.channel != channel:
            continue
        at = _skip_space(sent, at)
        if sent.startswith(generated[span.start : span.end], at):
            matches.append(Match(channel, at, span, span.start, span.end))
            at += span.end - span.start
        elif span.label is Label.TEXT:
            return None
    return matches if _skip_space(sent, at) == len(sent) else None


class _SentContext(NamedTuple):
    """The sent text around the character that the walk is about to place."""

    channel: Channel
    ahead: str
    behind: str
    left_in_fragment: int
    starts_fragment: bool
    continues_match: bool
    """The character before it is in the same fragment, and was matched."""
    generated_so_far: int
    """How much text had been generated when it was sent. It cannot come from later text."""


class _Walk:
    """Aligns runs of sent text with spans. The results are in `matches` and `extras`."""

    def __init__(
        self, output: Output, steps: Steps, spans: Sequence[Span], runs: Sequence[ChannelRun]
    ) -> None:
        self.matches: list[Match] = []
        self.extras: list[Extra] = []
        self._channels = output.channels
        self._steps = steps
        self._spans = spans
        self._runs = runs
        self._span_ends = [span.end for span in spans]
        self._text = _blank_outside(steps.generation.text, spans)
        self._cursor = 0
        for run in runs:
            self._align_run(run)

    def cost(self) -> int:
        """Weigh the differences: their characters, and a few more for each separate one."""
        lengths = [extra.sent_end - extra.sent_start for extra in self.extras]
        lengths += [m.end - m.start for m in self.matches if m.span.channel != m.channel]
        lengths += [lost.end - lost.start for lost in find_missing(self._spans, self.matches)]
        return _CONVINCING_LENGTH * len(lengths) + sum(lengths)

    def _align_run(self, run: ChannelRun) -> None:
        channel, at, end = run
        sent = self._channels[channel].text
        while at < end:
            if sent[at].isspace() and self._may_add_whitespace(channel, sent[at]):
                at += 1
                continue
            fragment_start, fragment_end = self._channels[channel].fragment_at(at)
            context = _SentContext(
                channel=channel,
                ahead=sent[at : min(at + _LOOKAHEAD, end)],
                behind=sent[max(at - 2, run.start) : at],
                left_in_fragment=fragment_end - at,
                starts_fragment=not sent[max(fragment_start, at - _LOOKAHEAD) : at].strip(),
                continues_match=at > fragment_start and self._last_match_ends_at(channel, at),
                generated_so_far=self._generated_so_far(channel, at),
            )
            position, length = self._best_position(context)
            is_match = length and self._accepts(context, position, length)
            if is_match and (span := self._span_at_or_after(position)):
                rest = sent[at : min(fragment_end, at + _SEARCH_WINDOW)]
                at += self._add_match(channel, at, rest, position, span)
            else:
                self._add_extra(channel, at)
                at += 1

    def _generated_so_far(self, channel: Channel, at: int) -> int:
        return self._steps.generated_by(self._channels[channel].chunk_at(at))

    def _accepts(self, context: _SentContext, position: int, length: int) -> bool:
        """Decide whether `length` agreeing characters are a match, or only a coincidence."""
        if length >= _CONVINCING_LENGTH:
            return True
        if context.continues_match:
            return position == self._cursor or length == len(context.ahead)
        next_fragment = context.ahead[context.left_in_fragment :][:_CONVINCING_LENGTH]
        if next_fragment.strip() and self._text.startswith(next_fragment, self._cursor):
            return False  # The generated text goes on at the cursor without this fragment.
        if context.starts_fragment and length >= context.left_in_fragment:
            return True
        is_expected = any(position == at for at, _ in self._expected_positions(context.channel))
        rest = context.ahead[length:][:_CONVINCING_LENGTH]
        return is_expected and self._find(rest, position + length, context.generated_so_far) >= 0

    def _span_at_or_after(self, offset: int) -> Span | None:
        index = bisect_right(self._span_ends, offset)
        return self._spans[index] if index < len(self._spans) else None

    def _may_add_whitespace(self, channel: Channel, char: str) -> bool:
        """Whitespace is free between spans, but must match inside a span of its own channel."""
        span = self._span_at_or_after(self._cursor)
        if not span or self._cursor <= span.start:
            return True
        return span.channel != channel and self._text[self._cursor] != char

    def _expected_positions(self, channel: Channel) -> Iterator[tuple[int, Span]]:
        """Yield the cursor, and the starts of the spans that a correct parser could send next."""
        index = bisect_right(self._span_ends, self._cursor)
        skipped_text = False
        for span in self._spans[index : index + _MOST_SPANS_SKIPPED]:
            if not skipped_text or span.channel == channel:
                yield max(span.start, self._cursor), span
            if span.label is Label.TEXT:
                if span.channel == channel:
                    return
                skipped_text = True

    def _best_position(self, context: _SentContext) -> tuple[int, int]:
        """Return the position that matches most of the text ahead, and how many characters do."""
        channel, ahead, generated_so_far = context.channel, context.ahead, context.generated_so_far
        expected, expected_length = self._best_expected_position(context)
        # A binary search for the longest prefix that occurs anywhere after the cursor.
        position, length, longest = expected, expected_length, len(ahead)
        while length < longest:
            tried = (length + longest + 1) // 2
            if (found := self._find(ahead[:tried], self._cursor, generated_so_far)) >= 0:
                position, length = found, tried
            else:
                longest = tried - 1
        if expected_length and length < min(_CONVINCING_LENGTH, len(ahead)):
            return expected, expected_length
        # If text is missing anyway, finding the same words in their own channel is one fault fewer.
        own = (at for at, span in self._expected_positions(channel) if span.channel == channel)
        own_start = next(own, 0)
        if length and self._cursor < position < own_start:
            found = self._find(ahead[:length], own_start, generated_so_far)
            position = found if found >= 0 else position
        return position, length

    def _best_expected_position(self, context: _SentContext) -> tuple[int, int]:
        """Rank by the length that matches, then by the channel, then by the text just before."""
        ahead = context.ahead
        position, best = self._cursor, (0, False, False)
        for start, span in self._expected_positions(context.channel):
            length = common_prefix_length(ahead, self._text[start : start + len(ahead)])
            is_own_channel = span.channel == context.channel
            # What follows a span is markup or the other channel, so it need not match.
            if is_own_channel and span.label is Label.TEXT and start + length >= span.end:
                length = len(ahead)
            rank = length, is_own_channel, self._text.endswith(context.behind, 0, start)
            if length and rank > best:
                position, best = start, rank
        return position, best[0]

    def _find(self, words: str, cursor: int, generated_so_far: int) -> int:
        """Search just after `cursor`, and then just before `generated_so_far`. Return -1 if absent.

        The limits on both searches keep the walk linear.
        """
        for start in (cursor, max(cursor, generated_so_far - _SEARCH_WINDOW)):
            end = min(start + _SEARCH_WINDOW, generated_so_far) + len(words) - bool(words)
            if (found := self._text.find(words, start, end)) >= 0:
                return found
        return -1

    def _last_match_ends_at(self, channel: Channel, at: int) -> bool:
        last = self.matches[-1] if self.matches else None
        return bool(last and last.channel == channel and last.sent_end == at)

    def _add_match(self, channel: Channel, at: int, sent: str, start: int, span: Span) -> int:
        """Match as much of `sent` as lies in one span, or in the whitespace before it.

        It moves the cursor, and returns how many characters were matched.
        """
        limit = span.start if start < span.start else span.end
        length = common_prefix_length(sent, self._text[start : min(limit, start + len(sent))])
        self._cursor = start + length
        if start >= span.start:
            last = self.matches[-1] if self._last_match_ends_at(channel, at) else None
            if last and last.span == span and last.end == start:
                self.matches[-1] = last._replace(end=self._cursor)
            else:
                self.matches.append(Match(channel, at, span, start, self._cursor))
        return length

    def _add_extra(self, channel: Channel, at: int) -> None:
        last = self.extras[-1] if self.extras else None
        if last and last.channel == channel and last.cursor == self._cursor:
            self.extras[-1] = last._replace(sent_end=at + 1)
        elif not self._channels[channel].text[at].isspace() or self._cursor:
            self.extras.append(Extra(channel, at, at + 1, self._cursor))


class _LostTextWalk(_Walk):
    """Assumes that text was only lost.

    It accepts every match, but never jumps so far that the rest of the sent text would find none.
    """

    @cached_property
    def _latest_positions(self) -> dict[tuple[Channel, int], int]:
        """For each sent character, the last position that leaves room for those after it."""
        latest, position = {}, len(self._text)
        for channel, start, end in reversed(self._runs):
            sent = self._channels[channel].text
            for at in reversed(range(start, end)):
                found = self._text.rfind(sent[at], max(position - _SEARCH_WINDOW, 0), position)
                position = latest[channel, at] = found if found >= 0 else position
        return latest

    def _generated_so_far(self, channel: Channel, at: int) -> int:
        return min(super()._generated_so_far(channel, at), self._latest_positions[channel, at] + 1)

    def _accepts(self, context: _SentContext, position: int, length: int) -> bool:
        return True


class _ExtraTextWalk(_Walk):
    """Assumes that text was only added. It never jumps, and matches only whole fragments."""

    def _find(self, words: str, cursor: int, generated_so_far: int) -> int:
        return -1

    def _accepts(self, context: _SentContext, position: int, length: int) -> bool:
        return length >= min(context.left_in_fragment, len(context.ahead))


def _blank_outside(text: str, spans: Sequence[Span]) -> str:
    """Replace all but the spans and the whitespace with a surrogate, which no delta can hold."""
    pieces, at = [], 0
    for start, end in [*(span[:2] for span in spans), (len(text), len(text))]:
        pieces += [re.sub(r"\S", "\ud800", text[at:start]), text[start:end]]
        at = end
    return "".join(pieces)
