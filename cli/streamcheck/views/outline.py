"""One choice of an analysis, indexed so that the debugger can draw any single row quickly."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate, chain
from typing import NamedTuple

from msgspec.structs import replace
from rich.text import Text

from streamcheck.analysis.result import Analysis
from streamcheck.model.diagnosis import Diagnosis
from streamcheck.model.finding import SEVERITIES, Finding, Severity
from streamcheck.model.stream import ChunkChoice
from streamcheck.rules import aborted
from streamcheck.views.cells import SEVERITY_STYLES, SEVERITY_SYMBOLS, Cell
from streamcheck.views.grid import fit_widths, truncated_row
from streamcheck.views.layers import layers_of
from streamcheck.views.reply import ReplySoFar
from streamcheck.views.table import Table

_MEASURED_ROWS = 100
_CHANNEL_STYLES = {"R": "blue", "C": "green", "T": "yellow", "·": "dim"}


class ListedFinding(NamedTuple):
    finding: Finding
    parser: str
    """The replayed parser that it is about. It is empty for the server, and for the steps."""


class Outline:
    def __init__(self, analysis: Analysis, choice: int, *, is_complete: bool = True) -> None:
        """While a stream is still arriving or loading, its missing finish is not a finding."""
        if not is_complete:
            analysis = replace(analysis, result=analysis.result.without_rules([aborted.RULE.name]))
        self.analysis = analysis
        self.choice = choice
        self.is_complete = is_complete
        self.layers = layers = layers_of(analysis)
        self.table = Table(layers, analysis.divergence)
        self.rows = [row for row in layers.rows if row.choice in (None, choice)]
        self.grid_columns = self.table.grid_columns()
        self.findings = sorted(self._findings(), key=lambda listed: listed.finding.chunk)
        # They describe what the server sent, and not a what-if.
        self.diagnoses = () if analysis.has_what_if else analysis.diagnoses
        self.replies = [
            (column.name, ReplySoFar(column.result.evidence[choice]))
            for column in layers.columns
            if choice in column.result.evidence
        ]
        self._chunks = [row.chunk for row in self.rows]
        self._finding_rows = [self.row_of(listed.finding.chunk) for listed in self.findings]
        first = layers.columns[0].deltas if layers.columns else {}
        self._channels = "".join(_channel_letter(first.get((n, choice))) for n in self._chunks)
        self._measured_cells = list(self._cells_to_measure())

    def diagnosis_of(self, finding: Finding) -> Diagnosis | None:
        """Return the diagnosis that explains a finding. A note with none gets the first."""
        findings = self.analysis.result.findings
        own = (d for d in self.diagnoses if any(findings[n] is finding for n in d.findings))
        return next(chain(own, self.diagnoses if finding.severity == "note" else ()), None)

    def row_of(self, chunk: int) -> int:
        return max(min(bisect_left(self._chunks, chunk), len(self.rows) - 1), 0)

    def chunk_of(self, row: int) -> int:
        return self._chunks[row] if self.rows else 0

    def findings_at(self, row: int) -> range:
        """Return the indexes in `findings` of those in this row."""
        return range(bisect_left(self._finding_rows, row), bisect_right(self._finding_rows, row))

    def widths(self, total: int) -> list[int]:
        return fit_widths(self.grid_columns, self._measured_cells, total)

    def line(self, row: int, widths: list[int]) -> Text:
        return truncated_row(self.grid_columns, widths, self._cells(row))

    def overview(self, width: int) -> Text:
        """Draw the whole stream on one line, as each stretch's worst finding or its channel."""
        worst: dict[int, Severity] = {}
        for listed, row in zip(self.findings, self._finding_rows, strict=True):
            for column in self.overview_columns(row, width):
                severities = (listed.finding.severity, worst.get(column, "note"))
                worst[column] = min(severities, key=SEVERITIES.index)
        line = Text()
        for column in range(width if self.rows else 0):
            if severity := worst.get(column):
                line.append(SEVERITY_SYMBOLS[severity], SEVERITY_STYLES[severity])
            else:
                start, end = (self.overview_row(n, width) for n in (column, column + 1))
                letter = self._channels[start : max(end, start + 1)].lstrip("·")[:1] or "·"
                line.append(letter, _CHANNEL_STYLES[letter])
        return line

    def overview_row(self, column: int, width: int) -> int:
        """Return the first row that this column of the overview stands for."""
        return column * len(self.rows) // max(width, 1)

    def overview_columns(self, row: int, width: int) -> range:
        """Return the columns of the overview that stand for this row."""
        count = max(len(self.rows), 1)
        end = -(-(row + 1) * width // count)  # This divides and rounds up.
        return range(min(-(-row * width // count), end - 1), end)

    def search(self, wanted: str, after: int) -> int | None:
        """Find the next row that has this token ID, or where this text starts in any layer.

        The search wraps around at the end.
        """
        layers, keys = self.layers, [(chunk, self.choice) for chunk in self._chunks]
        ids = [layers.token_ids.get(key, ()) for key in keys]
        found = [row for row, each in enumerate(ids) if wanted in map(str, each)]
        for texts in (
            list(map(layers.table.decode, ids)),
            [layers.step_texts.get(key, "") for key in keys],
            *([_text_of(column.deltas.get(key)) for key in keys] for column in layers.columns),
        ):
            ends, text = list(accumulate(map(len, texts))), "".join(texts)
            for start in (ends[after] if ends else 0, 0):
                if (at := text.find(wanted, start)) >= 0:
                    found.append(bisect_right(ends, at))
        return min(found, key=lambda row: (row <= after, row), default=None)

    def _cells(self, row: int) -> list[Cell]:
        return self.table.cells(self.rows[row], self.choice)

    def _cells_to_measure(self) -> Iterator[list[Cell]]:
        """Measuring every row would be slow, so widths come from the first and notable rows."""
        if not self.rows:
            return
        markers = sorted(self.layers.step_highlights.markers)[:_MEASURED_ROWS]
        rows = {*range(min(len(self.rows), _MEASURED_ROWS)), *self._finding_rows[:_MEASURED_ROWS]}
        for row in rows | {self.row_of(chunk) for chunk, _ in markers}:
            yield [[Text(" ").join(cell)] for cell in self._cells(row)]
        yield self._cells(len(self.rows) - 1)

    def _findings(self) -> Iterator[ListedFinding]:
        senders = [("", self.analysis.shown_result.findings)]
        senders += [(replay.parser_name, replay.own_findings) for replay in self.analysis.replays]
        for parser, findings in senders:
            yield from (ListedFinding(f, parser) for f in findings if f.choice == self.choice)


def _channel_letter(sent: ChunkChoice | None) -> str:
    reasoning, content, calls = sent.delta if sent else ("", "", ())
    return "T" if calls else "C" if content else "R" if reasoning else "·"


def _text_of(sent: ChunkChoice | None) -> str:
    reasoning, content, calls = sent.delta if sent else ("", "", ())
    return reasoning + content + "".join((call.name or "") + call.arguments for call in calls)
