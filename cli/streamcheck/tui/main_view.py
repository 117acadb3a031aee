"""The debugger's screen: lays out the panes, and keeps them all on the cursor's chunk."""

from functools import partial
from time import monotonic

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.containers import Container
from textual.timer import Timer
from textual.widgets import Static

from streamcheck.rules import desync
from streamcheck.steps.editing import chunk_of_token, tokens_before
from streamcheck.tui.background import Background, TracesReady
from streamcheck.tui.chunks import ChunkTable
from streamcheck.tui.lines import Lines
from streamcheck.tui.panes import FindingsPane, TextPane, diagnosis_line, finding_line
from streamcheck.views.detail import chunk_detail
from streamcheck.views.outline import Outline
from streamcheck_parsers.boundary import Trace

_TRACE_AFTER_SECONDS = 0.12
_SECONDS_PER_UNTIMED_CHUNK = 0.05


class MainView(Container):
    def __init__(self, background: Background) -> None:
        super().__init__()
        self.outline: Outline | None = None
        self.table = ChunkTable()
        self._background = background
        self._diagnosis = Static(id="diagnosis")
        self._finding_at_cursor = Static(id="here")
        self._chunk, self._reply = TextPane(id="chunk"), TextPane(id="reply")
        self._findings = FindingsPane()
        self._traces: dict[int, Trace] = {}
        self._shows_source_lines = False
        self._sender_index = 0
        self._trace_timer: Timer | None = None
        self._play_timer: Timer | None = None

    def compose(self) -> ComposeResult:
        yield Container(self._diagnosis, self.table, self._finding_at_cursor, id="table")
        yield from (self._chunk.add_class("front"), self._findings, self._reply)

    @property
    def row(self) -> int:
        return self.table.lines.cursor

    def show(self, outline: Outline) -> None:
        """Keep the cursor on the same token, or at the end of a stream that is still growing."""
        old, row = self.outline, 0
        if old and old.analysis.loaded.source == outline.analysis.loaded.source:
            chunk = old.chunk_of(self.row)
            if old.analysis.what_if != outline.analysis.what_if:
                token = tokens_before(old.analysis.ids_by_chunk(old.choice), chunk)
                chunk = chunk_of_token(outline.analysis.ids_by_chunk(outline.choice), token)
            row = outline.row_of(chunk)
        at_end = not old or self.row >= len(old.rows) - 1
        if (
            at_end
            and outline.analysis.loaded.source in self._background.captured
            and not (old and old.is_complete)
        ):
            row = len(outline.rows) - 1
        self.outline = outline
        self._diagnosis.display = bool(outline.diagnoses)
        self._diagnosis.update(diagnosis_line(outline.diagnoses[0]) if outline.diagnoses else "")
        self.table.show(outline)
        self._findings.show(outline)
        self.table.lines.go(row, silently=True)
        self._cursor_moved()

    def traced(self, message: TracesReady) -> None:
        if (message.outline, message.row) == (self.outline, self.row):
            self._traces = message.traces
            self._draw_chunk()

    def go_to_chunk(self, chunk: int) -> None:
        if self.outline:
            self.table.lines.go(self.outline.row_of(chunk))

    def action_finding(self, step: int) -> None:
        if not self.outline or not self.outline.findings:
            self.notify("There are no findings.")
            return
        here, index = self.outline.findings_at(self.row), self._findings.lines.cursor
        if index in here:
            index += step
        else:
            index = here.start if step > 0 else here.start - 1
        # Move directly rather than through a message, since the next key may already be queued.
        index %= len(self.outline.findings)
        self._findings.lines.go(index, silently=True)
        self._findings.explain()
        self.go_to_chunk(self.outline.findings[index].finding.chunk)

    def action_cause(self) -> None:
        listed = self._findings.selected
        if not (self.outline and listed and listed.finding.cause_chunk):
            self.notify("This finding has no known cause. n goes to the next.")
            return
        cause = self.outline.findings_at(self.outline.row_of(listed.finding.cause_chunk))
        desyncs = (n for n in cause if self.outline.findings[n].finding.rule == desync.RULE.name)
        self._findings.lines.go(next(desyncs, self._findings.lines.cursor), silently=True)
        self._findings.explain()
        self.go_to_chunk(listed.finding.cause_chunk)

    def action_pane(self, number: int) -> None:
        """Bring a pane to the front. If it is there already, toggle its keyboard focus."""
        pane = (self._chunk, self._reply, self._findings)[number - 1]
        takes_focus = (
            pane.has_class("front") or pane is self._findings
        ) and not pane.has_focus_within
        self.query(".front").remove_class("front")
        pane.add_class("front")
        inner = self._findings.lines if pane is self._findings else pane
        (inner if takes_focus else self.table.lines).focus()
        self._reply.scroll_end(animate=False)

    def action_lines(self) -> None:
        self._shows_source_lines = not self._shows_source_lines
        self.query(".front").remove_class("front")
        self._chunk.add_class("front")
        self._draw_chunk()

    def action_sender(self) -> None:
        self._sender_index += 1
        self._draw_reply()

    def action_play(self) -> None:
        if self._play_timer:
            self._play_timer.stop()
            self._play_timer = None
        elif self.outline:
            if self.row >= len(self.outline.rows) - 1:
                self.table.lines.go(0)
            self._play_on(monotonic(), self.row)

    def _play_on(self, started: float, first: int) -> None:
        """Jump to the row that is due now, so that drawing does not slow a fast stream down."""
        rows = self.outline.rows if self.outline else []

        def due(row: int) -> float:
            start, at = rows[first].at, rows[row].at
            return (
                at - start
                if at and start is not None
                else (row - first) * _SECONDS_PER_UNTIMED_CHUNK
            )

        row, elapsed = self.row, monotonic() - started
        while first <= row < len(rows) - 1 and due(row + 1) <= elapsed:
            row += 1
        self.table.lines.go(row)
        self._play_timer = None
        if first <= row < len(rows) - 1:
            wait = max(due(row + 1) - elapsed, 1 / 60)
            self._play_timer = self.set_timer(wait, partial(self._play_on, started, first))

    @on(Lines.Moved, "#findings")
    def _finding_selected(self, message: Lines.Moved) -> None:
        if not (self.outline and (listed := self._findings.selected)):
            return
        there = self.row == self.outline.row_of(listed.finding.chunk)
        if there and isinstance(message, Lines.Chosen):
            self.action_cause()
        else:
            self._findings.explain()
            self.go_to_chunk(listed.finding.chunk)

    @on(Lines.Moved, "#chunks")
    def _cursor_moved(self) -> None:
        if not (outline := self.outline) or not outline.rows:
            return
        here, shown = outline.findings_at(self.row), Text()
        if here and self._findings.lines.cursor not in here:
            self._findings.lines.go(here.start, silently=True)
            self._findings.explain()
        if here and (listed := self._findings.selected):
            shown = finding_line(listed)
            if listed.finding.cause_chunk:
                shown.append(f" (c: cause, chunk {listed.finding.cause_chunk})", "dim")
        self._finding_at_cursor.update(shown, layout=False)
        self.table.mark_cursor()
        self._traces = {}
        self._draw_chunk()
        self._draw_reply()
        if self._trace_timer:
            self._trace_timer.stop()
        # A trace runs the parsers again, so it waits until the cursor rests.
        if outline.analysis.replays:
            self._trace_timer = self.set_timer(
                _TRACE_AFTER_SECONDS, partial(self._background.trace, outline, self.row)
            )

    def _draw_chunk(self) -> None:
        if (outline := self.outline) and outline.rows:
            row, steps = outline.rows[self.row], outline.analysis.steps.get(outline.choice)
            key = row.chunk, outline.choice
            detail = chunk_detail(
                outline.layers,
                steps,
                row,
                key,
                self._traces,
                show_source_lines=self._shows_source_lines,
            )
            time = f", at {row.at:.3f} s" if row.at else ""
            self._chunk.show(f"1 Chunk {row.chunk}{time}", detail)

    def _draw_reply(self) -> None:
        if self.outline and self.outline.replies:
            name, reply = self.outline.replies[self._sender_index % len(self.outline.replies)]
            self._reply.show(
                f"2 Reply so far, from {name}", reply.at(self.outline.chunk_of(self.row))
            )
            self._reply.scroll_end(animate=False)
        else:
            self._reply.show(
                "2 Reply so far", Text("No deltas for these steps: p adds a parser.", "dim")
            )
