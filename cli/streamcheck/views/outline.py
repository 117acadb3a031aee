"""One choice of an analysis, indexed so that any row of it can be drawn at once."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from rich.text import Text

from streamcheck.judge.analysis import Analysis
from streamcheck.judge.findings import SEVERITIES, Finding, Severity
from streamcheck.model.stream import Part
from streamcheck.views.cells import MARKS, SEVERITY_STYLES, Cell
from streamcheck.views.grid import fit_widths, on_one_line
from streamcheck.views.reply import ReplySoFar
from streamcheck.views.table import Table

_MEASURED_ROWS = 100
_LANES = {"R": "blue", "C": "green", "T": "yellow", "·": "dim"}


class Listed(NamedTuple):
    finding: Finding
    sender: str
    """Empty for the server, and for the steps themselves."""


class Outline:
    def __init__(self, analysis: Analysis, choice: int, *, whole: bool = True) -> None:
        """If the stream is not `whole` yet, its want of an end is no finding."""
        self.analysis = analysis
        self.choices = list(analysis.stepped.stream.choices)
        self.choice = choice if choice in self.choices else self.choices[0]
        self.whole = whole
        if not whole:
            analysis.server.findings = [f for f in analysis.server.findings if f.rule != "aborted"]
        self.table = Table(analysis)
        self.rows = self.table.rows(self.choice)
        self.slots = self.table.slots()
        self.findings = sorted(self._findings(), key=lambda listed: listed.finding.chunk)
        self.replies = [
            (sender.column.name, ReplySoFar(sender.column.evidence[self.choice]))
            for sender in self.table.senders
            if self.choice in sender.column.evidence
        ]
        self._numbers = [chunk.number for chunk, _ in self.rows]
        self._finding_rows = [self.row_of(listed.finding.chunk) for listed in self.findings]
        first = self.table.senders[0] if self.table.senders else self.table.base
        self._lanes = "".join(_lane(first.parts.get(key)) for _, key in self.rows)
        # Measuring every row of a long stream would cost more than it gains.
        sample = {*range(min(len(self.rows), _MEASURED_ROWS)), *self._finding_rows[:_MEASURED_ROWS]}
        sample |= {
            self.row_of(n) for n, _ in sorted(self.table.base.marks.at_markers)[:_MEASURED_ROWS]
        }
        self._sample = [
            [[Text(" ").join(c)] for c in self._cells(row)] for row in sample if self.rows
        ]
        if self.rows:
            self._sample.append(self._cells(len(self.rows) - 1))

    def row_of(self, chunk: int) -> int:
        return max(min(bisect_left(self._numbers, chunk), len(self.rows) - 1), 0)

    def chunk_of(self, row: int) -> int:
        return self._numbers[row] if self.rows else 0

    def findings_at(self, row: int) -> range:
        return range(bisect_left(self._finding_rows, row), bisect_right(self._finding_rows, row))

    def widths(self, total: int) -> list[int]:
        return fit_widths(self.slots, self._sample, total)

    def line(self, row: int, widths: list[int]) -> Text:
        return on_one_line(self.slots, widths, self._cells(row))

    def strip(self, width: int) -> Text:
        """The whole stream on one line: the worst finding in each stretch, or else its channel."""
        worst: dict[int, Severity] = {}
        for listed, row in zip(self.findings, self._finding_rows, strict=True):
            for column in self.columns_of(row, width):
                severities = (listed.finding.severity, worst.get(column, "note"))
                worst[column] = min(severities, key=SEVERITIES.index)
        strip = Text()
        for column in range(width if self.rows else 0):
            start = self.row_under(column, width)
            stretch = self._lanes[start : max(self.row_under(column + 1, width), start + 1)]
            lane = next(iter(stretch.lstrip("·")), "·")
            severity = worst.get(column)
            strip.append(
                *(
                    (MARKS[severity], SEVERITY_STYLES[severity])
                    if severity
                    else (lane, _LANES[lane])
                )
            )
        return strip

    def row_under(self, column: int, width: int) -> int:
        return column * len(self.rows) // max(width, 1)

    def columns_of(self, row: int, width: int) -> range:
        count = max(len(self.rows), 1)
        end = -(-(row + 1) * width // count)
        return range(min(-(-row * width // count), end - 1), end)

    def search(self, wanted: str, after: int) -> int | None:
        """Find the next row, going round, with this token ID or the start of this text."""
        parts = [self.table.base.parts.get(key) for _, key in self.rows]
        found = [
            n for n, part in enumerate(parts) if part and wanted in map(str, part.token_ids or ())
        ]
        tokens = self.analysis.stepped.stream.tokens
        layers = [[tokens.decode(part.token_ids or ()) if part else "" for part in parts]]
        layers.append([self.table.steps.get(key, "") for _, key in self.rows])
        for sender in self.table.senders:
            layers.append([_words(sender.parts.get(key)) for _, key in self.rows])
        for texts in layers:
            ends, text = list(accumulate(map(len, texts))), "".join(texts)
            for since in (ends[after] if ends else 0, 0):
                if (at := text.find(wanted, since)) >= 0:
                    found.append(bisect_right(ends, at))
        return min(found, key=lambda row: (row <= after, row), default=None)

    def _cells(self, row: int) -> list[Cell]:
        return self.table.cells(*self.rows[row])

    def _findings(self) -> Iterator[Listed]:
        analysis = self.analysis
        own = analysis.stepped if analysis.what_if else analysis.server
        yield from (Listed(f, "") for f in own.findings if f.choice == self.choice)
        for replay in analysis.replays:
            theirs = (f for f in replay.findings if f.choice == self.choice and f.rule != "desync")
            yield from (Listed(finding, replay.name) for finding in theirs)


def _lane(part: Part | None) -> str:
    reasoning, content, calls = part.delta if part else ("", "", ())
    return "T" if calls else "C" if content else "R" if reasoning else "·"


def _words(part: Part | None) -> str:
    reasoning, content, calls = part.delta if part else ("", "", ())
    return reasoning + content + "".join((call.name or "") + call.arguments for call in calls)
