"""The layers side by side: tokens, steps, and a column of deltas for each sender."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice

from rich.text import Text

from streamcheck.judge.analysis import Analysis
from streamcheck.judge.findings import Column
from streamcheck.model.stream import Chunk, Part
from streamcheck.model.wording import count, shorten
from streamcheck.views.cells import Cell, delta_cell, fragment, mark, tokens_cell
from streamcheck.views.grid import Slot, fit_widths, heading, lay_out, title_of
from streamcheck.views.marks import Marks, RowKey

_CONTEXT = 2
_SHORTEST_FOLD = 5
_MOST_NOTABLE = 200


def chunk_note(chunk: Chunk) -> Cell:
    """Say what a chunk without choices holds."""
    if chunk.error is not None:
        return [Text(f"error: {shorten(chunk.error)}", "red")]
    if chunk.unreadable:
        return [Text("unreadable", "red")]
    usage = chunk.completion_tokens
    return [Text("–" if usage is None else f"usage {usage}", "dim")]


class Sender:
    def __init__(self, column: Column, title: str) -> None:
        self.title = title
        self.column = column
        self.marks = Marks(column)
        self.parts: dict[RowKey, Part] = {
            (part.chunk, part.choice): part
            for chunk in column.stream.chunks
            for part in chunk.parts
        }


class Table:
    def __init__(self, analysis: Analysis, traced: int | None = None) -> None:
        stepped = analysis.stepped
        self._parting = analysis.parting
        self._traced = traced
        self._stream = stepped.stream
        self.base = Sender(stepped, "server sent")
        self.senders = [self.base] if stepped is analysis.server else []
        self.senders += [Sender(c, title_of(c.name)) for c in analysis.replays if c.steps]
        self.steps = {
            (chunk, index): step.text
            for index, evidence in stepped.evidence.items()
            if evidence.generation
            for chunk, step in zip(
                evidence.generation.chunks, evidence.generation.steps, strict=True
            )
        }
        self._id_width = len(str(max(self._stream.output_ids, default="")))
        self._first_choice = min(self._stream.choices)
        self._several = len(self._stream.choices) > 1

    def rows(self, only: int | None = None) -> list[tuple[Chunk, RowKey]]:
        """A chunk without choices goes with the choice asked for, or else the first."""
        return [
            (chunk, (chunk.number, choice))
            for chunk in self._stream.chunks
            for choice in [part.choice for part in chunk.parts]
            or [self._first_choice if only is None else only]
            if only in (None, choice)
        ]

    def lines(self, width: int, *, fold: bool) -> Iterator[Text]:
        rows = self.rows()
        if not rows:
            return
        shown = self._unfolded([key for _, key in rows]) if fold else set(range(len(rows)))
        cells = {n: self.cells(*rows[n]) for n in shown}
        slots = self.slots()
        widths = fit_widths(slots, list(cells.values()), width)
        yield from heading(slots, widths)
        for is_shown, run in groupby(range(len(rows)), key=shown.__contains__):
            if is_shown:
                for n in run:
                    yield from lay_out(slots, widths, cells[n])
            else:
                hidden = len({rows[n][0].number for n in run})
                yield Text(
                    f"{'⋮':>{widths[0]}}  {count(hidden, 'chunk')} (--all shows them)", "dim"
                )

    def slots(self) -> list[Slot]:
        slots = [Slot("#", gap=2, right=True)]
        if self._parting:
            slots = [Slot("#", right=True), Slot("")]
        if self._id_width:
            slots.append(Slot("tokens", hang=self._id_width + 1, gap=2))
        if self.steps:
            slots += [Slot("parser got"), Slot("")]
        for sender in self.senders:
            slots += [Slot(sender.title, hang=2), Slot("")]
        return slots

    def cells(self, chunk: Chunk, key: RowKey) -> list[Cell]:
        part = self.base.parts.get(key)
        cells = [[Text(f"{key[0]}/{key[1]}" if self._several and part else str(key[0]), "dim")]]
        if self._parting:
            cells.append([Text("≠", "bold magenta")] if key == self._parting else [])
        if self._id_width:
            ids = part.token_ids if part else None
            cells.append(tokens_cell(ids or (), self._stream.tokens, self._id_width))
        if self.steps:
            marks = self.base.marks
            lost = marks.lost.get(key, ()) if self.base in self.senders else ()
            cells += [[fragment(self.steps.get(key, ""), lost)]]
            cells += [mark("note" if key in marks.desyncs else None)]
        for sender in self.senders:
            if sent := sender.parts.get(key):
                cell = delta_cell(sent, sender.marks.sent.get(key))
                # A replayed parser's silence is no event, so its cell stays blank.
                cells.append(
                    cell if sender is self.base or any(sent.delta) or sent.finish_reason else []
                )
            else:
                cells.append(chunk_note(chunk) if sender is self.base else [])
            cells.append(mark(sender.marks.worst.get(key)))
        return cells

    def _unfolded(self, keys: Sequence[RowKey]) -> set[int]:
        """Choose the rows near a finding, a marker, a change of channel or either end."""
        notable = self._channel_changes()
        for sender in self.senders:
            notable |= sender.marks.rows()
        notable |= self.base.marks.at_markers
        told = {self._parting, *(key for sender in self.senders for key in sender.marks.worst)}
        rows = (n for n, key in enumerate(keys) if key in notable)
        anchors = [0, len(keys) - 1, *islice(rows, _MOST_NOTABLE)]
        anchors += [n for n, key in enumerate(keys) if key in told or key[0] == self._traced]
        near = {n + offset for n in anchors for offset in range(-_CONTEXT, _CONTEXT + 1)}
        shown: set[int] = set()
        for is_near, run in groupby(range(len(keys)), key=near.__contains__):
            stretch = list(run)
            if is_near or len(stretch) < _SHORTEST_FOLD:
                shown.update(stretch)
        return shown

    def _channel_changes(self) -> set[RowKey]:
        changes = set()
        for parts in self._stream.choices.values():
            before = None
            for part in parts:
                reasoning, content, calls = part.delta
                now = (not reasoning, not content, calls[-1].index if calls else None)
                if any(part.delta) and now != before:
                    changes.add((part.chunk, part.choice))
                    before = now
        return changes
