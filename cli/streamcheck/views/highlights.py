"""Works out which rows of the table get a symbol, and which characters are highlighted."""

from bisect import bisect_left, bisect_right
from collections import defaultdict

from streamcheck.diff.align import Extra, Match
from streamcheck.diff.expected import Label
from streamcheck.diff.reply_diff import ReplyDiff
from streamcheck.model.finding import Channel, Severity
from streamcheck.model.output import Output
from streamcheck.rules import desync
from streamcheck.rules.running import CheckResult

RowKey = tuple[int, int]
"""A chunk and a choice."""


def wrongly_sent_ranges(diff: ReplyDiff) -> list[tuple[Channel, int, int]]:
    """Return the ranges of each channel's text that should not be in it."""
    wrong: list[Match | Extra] = [*diff.wrongly_sent, *diff.extra_text]
    return [(each.channel, each.sent_start, each.sent_end) for each in wrong]


class Highlights:
    def __init__(self, result: CheckResult) -> None:
        self.severity: dict[RowKey, Severity] = {}
        """The most severe error or warning in each row."""
        self.desyncs: set[RowKey] = set()
        self.wrongly_sent: dict[RowKey, dict[str, list[tuple[int, int]]]] = {}
        """For each channel of a row's delta, the ranges that should not have been sent there."""
        self.lost: dict[RowKey, list[tuple[int, int]]] = defaultdict(list)
        """The ranges of each row's step text that never reached the client."""
        self.markers: set[RowKey] = set()
        """The rows in which a marker's ID, or the end of its text, arrives."""
        for finding in result.findings:  # The most severe come first.
            key = finding.chunk, finding.choice
            if finding.rule == desync.RULE.name:
                self.desyncs.add(key)
            elif finding.severity != "note":
                self.severity.setdefault(key, finding.severity)
        for choice, evidence in result.evidence.items():
            if evidence.diff:
                self._add_deltas(evidence.output, evidence.diff)
                self._add_steps(choice, evidence.diff)

    def rows(self) -> set[RowKey]:
        return {*self.severity, *self.desyncs, *self.wrongly_sent, *self.lost, *self.markers}

    def _add_deltas(self, output: Output, diff: ReplyDiff) -> None:
        for channel, start, end in wrongly_sent_ranges(diff):
            sent = output.channels[channel]
            for n in range(bisect_right(sent.starts, start) - 1, bisect_left(sent.starts, end)):
                key = sent.chunks[n], output.choice
                ranges = self.wrongly_sent.setdefault(key, defaultdict(list))[channel]
                ranges.append((start - sent.starts[n], end - sent.starts[n]))

    def _add_steps(self, choice: int, diff: ReplyDiff) -> None:
        steps = diff.steps
        for span in diff.expected.spans:
            if span.label not in (Label.TEXT, Label.CALL):
                for step in (
                    steps.step_with_token_at(span.start),
                    steps.step_with_text_at(span.end - 1),
                ):
                    self.markers.add((steps.chunks[step], choice))
        for _, start, end in diff.missing_text:
            for step in range(steps.step_with_text_at(start), steps.step_with_text_at(end - 1) + 1):
                offset = steps.parser_start(bisect_left(steps.chunks, steps.chunks[step]))
                self.lost[steps.chunks[step], choice].append((start - offset, end - offset))
