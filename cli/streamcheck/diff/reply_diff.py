"""The result of the diff, which the rules and the views read."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import cached_property

from msgspec import Struct

from streamcheck.diff.align import Extra, Match, Missing
from streamcheck.diff.desyncs import Desync, find_desyncs
from streamcheck.diff.expected import ExpectedReply, GeneratedCall, Label, Span
from streamcheck.model.output import SentCall
from streamcheck.model.steps import Steps

_DESYNCS_CONSIDERED = 8


class ReplyDiff(Struct, frozen=True, dict=True):
    """How one choice's output differs from the reply that was expected of its tokens."""

    steps: Steps
    expected: ExpectedReply
    matches: Sequence[Match]
    """The generated text that was sent as reasoning or content, rightly or not."""
    missing_text: Sequence[Missing]
    extra_text: Sequence[Extra]
    paired_calls: Mapping[SentCall, GeneratedCall]
    missing_calls: Sequence[GeneratedCall]
    extra_calls: Sequence[SentCall]
    stripped_markers: Sequence[Missing]
    """Special tokens that a server with no parser for them left out, which is not a loss."""

    def text(self, where: Span | Match | Missing) -> str:
        """Return that range of the generated text."""
        return self.steps.generation.text[where.start : where.end]

    def sent(self, *labels: Label) -> list[Match]:
        """Return the generated text with these labels that was sent as reasoning or content."""
        return [match for match in self.matches if match.span.label in labels]

    @cached_property
    def misrouted(self) -> list[Match]:
        """The reasoning that was sent as content, and the content that was sent as reasoning."""
        return [
            match
            for match in self.sent(Label.TEXT, Label.OPTIONAL)
            if match.span.channel not in (None, match.channel) and self.text(match).strip()
        ]

    @cached_property
    def wrongly_sent(self) -> list[Match]:
        """All the generated text that is in a channel where it must not be."""
        return self.sent(Label.MARKER, Label.CALL, Label.AFTER_STOP) + self.misrouted

    @property
    def difference_count(self) -> int:
        return (
            len(self.wrongly_sent)
            + len(self.extra_text)
            + sum(missing.span.label is Label.TEXT for missing in self.missing_text)
            + len(self.missing_calls)
            + len(self.extra_calls)
        )

    @cached_property
    def desyncs(self) -> list[Desync]:
        return find_desyncs(self.steps, self.expected.spans)

    def cause_of_extra_text(self, cursor: int, chunk: int) -> int | None:
        """Extra text has no place in the generation, so look at where the parser was."""
        step = self.steps.step_of_chunk(chunk)
        at = cursor if step is None else max(cursor, self.steps.parser_start(step))
        return self.cause_chunk(at, at)

    def cause_chunk(self, start: int, end: int) -> int | None:
        """Return the chunk of the nearest desync that this range of generated text was in."""
        first = bisect_left(self.desyncs, start, key=lambda desync: desync.end)
        nearby = self.desyncs[first : first + _DESYNCS_CONSIDERED]

        def distance(desync: Desync) -> tuple[int, int]:
            """Of two markers that are equally near, the later one counts."""
            marker = desync.marker
            return max(marker.start - end, start - marker.end, -1), -marker.start

        nearest = min((d for d in nearby if d.start <= end), key=distance, default=None)
        return nearest.chunk if nearest else None
