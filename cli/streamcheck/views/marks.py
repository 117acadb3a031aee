"""Where a column's findings and faulty characters lie, by row."""

from bisect import bisect_left, bisect_right
from collections import defaultdict

from streamcheck.judge.account import Account
from streamcheck.judge.findings import Column, Severity
from streamcheck.judge.truth import Role
from streamcheck.model.reply import Channel, Reply

RowKey = tuple[int, int]
"""A chunk and a choice."""


def wrongly_sent(account: Account) -> list[tuple[Channel, int, int]]:
    """Return the ranges of each channel's text that should not be in it."""
    wrong = account.sent(Role.MARKER, Role.CALL, Role.STOPPED) + account.misrouted
    return [
        *((match.channel, match.at, match.at + match.end - match.start) for match in wrong),
        *((extra.channel, extra.at, extra.end) for extra in account.extras),
    ]


class Marks:
    def __init__(self, column: Column) -> None:
        self.worst: dict[RowKey, Severity] = {}
        self.desyncs: set[RowKey] = set()
        self.sent: dict[RowKey, dict[str, list[tuple[int, int]]]] = {}
        """The ranges of each delta's channels that should not have been sent there."""
        self.lost: dict[RowKey, list[tuple[int, int]]] = defaultdict(list)
        """The ranges of each step's text that never arrived."""
        self.at_markers: set[RowKey] = set()
        for finding in column.findings:  # The worst come first.
            key = finding.chunk, finding.choice
            if finding.rule == "desync":
                self.desyncs.add(key)
            elif finding.severity != "note":
                self.worst.setdefault(key, finding.severity)
        for evidence in column.evidence.values():
            if evidence.account:
                self._add_sent(evidence.reply, evidence.account)
                self._add_steps(evidence.reply.index, evidence.account)

    def rows(self) -> set[RowKey]:
        return {*self.worst, *self.desyncs, *self.sent, *self.lost, *self.at_markers}

    def _add_sent(self, reply: Reply, account: Account) -> None:
        for channel, start, end in wrongly_sent(account):
            track = reply.tracks[channel]
            for n in range(bisect_right(track.starts, start) - 1, bisect_left(track.starts, end)):
                row = self.sent.setdefault((track.chunks[n], reply.index), defaultdict(list))
                row[channel].append((start - track.starts[n], end - track.starts[n]))

    def _add_steps(self, choice: int, account: Account) -> None:
        generation = account.generation
        for span in account.truth.spans:
            if span.role not in (Role.TEXT, Role.CALL):
                for step in (
                    generation.step_spelling(span.start),
                    generation.step_releasing(span.end - 1),
                ):
                    self.at_markers.add((generation.chunks[step], choice))
        for gap in account.gaps:
            first, last = map(generation.step_releasing, (gap.start, gap.end - 1))
            for step in range(first, last + 1):
                start = generation.released[step - 1] if step else 0
                self.lost[generation.chunks[step], choice].append(
                    (gap.start - start, gap.end - start)
                )
