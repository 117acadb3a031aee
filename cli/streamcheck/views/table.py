"""Draws the layers side by side: tokens, steps, and a column of deltas for each sender."""

from collections.abc import Iterator, Mapping
from itertools import chain, groupby, islice

from rich.text import Text

from streamcheck.diff.outputs import Position
from streamcheck.model.stream import Chunk
from streamcheck.model.wording import count, shorten
from streamcheck.views.cells import Cell, delta_cell, render_stream_text, severity_cell, tokens_cell
from streamcheck.views.grid import GridColumn, fit_widths, heading_lines, parser_title, row_lines
from streamcheck.views.highlights import Highlights, RowKey
from streamcheck.views.layers import DeltaColumn, Layers, Row

_ROWS_OF_CONTEXT = 2
_SHORTEST_FOLD = 5
_MOST_NOTABLE_ROWS = 200


def chunk_note(chunk: Chunk) -> Cell:
    """Describe a chunk that has no choices: an error, an unreadable event or the usage."""
    if chunk.error is not None:
        return [Text(f"error: {shorten(chunk.error)}", "red")]
    if chunk.unreadable:
        return [Text("unreadable", "red")]
    usage = chunk.completion_tokens
    return [Text("–" if usage is None else f"usage {usage}", "dim")]


class Table:
    def __init__(
        self, layers: Layers, divergence: Position | None = None, traced_chunk: int | None = None
    ) -> None:
        self.layers = layers
        self._divergence = divergence
        self._traced_chunk = traced_chunk
        self._id_width = len(str(max(chain.from_iterable(layers.token_ids.values()), default="")))

    def key(self, row: Row, shown_choice: int | None = None) -> RowKey:
        """A chunk with no choices counts as part of the choice that is shown, or of the first."""
        if row.choice is not None:
            return row.chunk, row.choice
        return row.chunk, self.layers.choices[0] if shown_choice is None else shown_choice

    def lines(self, width: int, *, fold: bool) -> Iterator[Text]:
        """Yield the whole table. With `fold`, each long run of healthy rows becomes one line."""
        rows = self.layers.rows
        if not rows:
            return
        shown = self._unfolded_rows() if fold else set(range(len(rows)))
        cells = {n: self.cells(rows[n]) for n in shown}
        grid_columns = self.grid_columns()
        widths = fit_widths(grid_columns, list(cells.values()), width)
        yield from heading_lines(grid_columns, widths)
        for is_shown, run in groupby(range(len(rows)), key=shown.__contains__):
            if is_shown:
                for n in run:
                    yield from row_lines(grid_columns, widths, cells[n])
            else:
                hidden = count(len({rows[n].chunk for n in run}), "chunk")
                yield Text(f"{'⋮':>{widths[0]}}  {hidden} (--all shows them)", "dim")

    def grid_columns(self) -> list[GridColumn]:
        """Return the table's columns. An untitled column has the symbols for the one before it."""
        grid_columns = [GridColumn("#", spaces_after=2, align_right=True)]
        if self._divergence:
            grid_columns = [GridColumn("#", align_right=True), GridColumn("")]
        if self._id_width:
            grid_columns.append(
                GridColumn("tokens", wrap_indent=self._id_width + 1, spaces_after=2)
            )
        if self.layers.step_texts:
            grid_columns += [GridColumn("parser got"), GridColumn("")]
        for column in self.layers.columns:
            if column.own_step_texts:
                grid_columns += [GridColumn("parser got"), GridColumn("")]
            title = parser_title(column.name) if column.replay else "server sent"
            grid_columns += [GridColumn(title, wrap_indent=2), GridColumn("")]
        return grid_columns

    def cells(self, row: Row, shown_choice: int | None = None) -> list[Cell]:
        layers, key = self.layers, self.key(row, shown_choice)
        names_choice = len(layers.choices) > 1 and row.choice is not None
        cells = [[Text(f"{row.chunk}/{row.choice}" if names_choice else str(row.chunk), "dim")]]
        if self._divergence:
            cells.append([Text("≠", "bold magenta")] if key == self._divergence else [])
        if self._id_width:
            cells.append(tokens_cell(layers.token_ids.get(key, ()), layers.table, self._id_width))
        if layers.step_texts:
            cells += _step_cells(layers.step_texts, layers.step_highlights, key)
        for column in layers.columns:
            if column.own_step_texts:
                cells += _step_cells(column.own_step_texts, column.highlights, key)
            cells.append(_delta_cell(column, row, key))
            cells.append(severity_cell(column.highlights.severity.get(key)))
        return cells

    def _unfolded_rows(self) -> set[int]:
        """Choose the rows near a finding, a marker, a change of channel or either end."""
        layers = self.layers
        keys = list(map(self.key, layers.rows))
        notable = layers.step_highlights.markers.union(self._channel_changes())
        notable = notable.union(*(column.highlights.rows() for column in layers.columns))
        always = {self._divergence, *(key for c in layers.columns for key in c.highlights.severity)}
        notable_rows = (n for n, key in enumerate(keys) if key in notable)
        centres = [0, len(keys) - 1, *islice(notable_rows, _MOST_NOTABLE_ROWS)]
        centres += [
            n for n, key in enumerate(keys) if key in always or key[0] == self._traced_chunk
        ]
        near = {at + n for at in centres for n in range(-_ROWS_OF_CONTEXT, _ROWS_OF_CONTEXT + 1)}
        shown: set[int] = set()
        for is_near, run in groupby(range(len(keys)), key=near.__contains__):
            rows = list(run)
            if is_near or len(rows) < _SHORTEST_FOLD:
                shown.update(rows)
        return shown

    def _channel_changes(self) -> Iterator[RowKey]:
        """Yield the rows where the server moves on to another channel or another call."""
        last_destination: dict[int, object] = {}
        for key, sent in self.layers.server.deltas.items() if self.layers.server else ():
            reasoning, content, calls = sent.delta
            destination = bool(reasoning), bool(content), calls[-1].index if calls else None
            if any(sent.delta) and destination != last_destination.get(sent.choice):
                last_destination[sent.choice] = destination
                yield key


def _step_cells(texts: Mapping[RowKey, str], highlights: Highlights, key: RowKey) -> list[Cell]:
    """Return a step's text, and the symbol for a desync."""
    text = render_stream_text(texts.get(key, ""), highlights.lost.get(key, ()))
    return [[text], severity_cell("note" if key in highlights.desyncs else None)]


def _delta_cell(column: DeltaColumn, row: Row, key: RowKey) -> Cell:
    """An empty delta from the server is an event and is shown. A parser's is left blank."""
    sent = column.deltas.get(key)
    if sent and (not column.replay or any(sent.delta) or sent.finish_reason):
        return delta_cell(sent, column.highlights.wrongly_sent.get(key))
    return chunk_note(row.event) if row.event and not column.replay else []
