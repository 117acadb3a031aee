"""Prints the table of chunks during `capture`, row by row as the stream arrives.

Later rows cannot be measured in advance, so the column widths depend only on the terminal's width.

Rich takes longer to draw a row than a fast server takes to send one. So rows are built as plain
strings with ANSI codes. Most rows repeat an earlier row apart from their chunk number and time, so
the rest of each row is cached.
"""

from collections.abc import Iterable, Sequence
from functools import cache

from rich.segment import Segment, Segments
from rich.style import StyleType
from rich.text import Span, Text

from streamcheck.model.inputs import RecordedStep
from streamcheck.model.stream import Chunk, ChunkChoice
from streamcheck.model.tokens import TokenTable
from streamcheck.views.cells import Cell, delta_cell, render_stream_text, tokens_cell
from streamcheck.views.console import Terminal
from streamcheck.views.grid import GridColumn, heading_lines, parser_title, row_lines
from streamcheck.views.table import chunk_note
from streamcheck_parsers.boundary import Delta, Token

_ID_WIDTH = 6
_TOKENS_WIDTH = 20
_MIN_TEXT_WIDTH, _MAX_TEXT_WIDTH = 6, 40
_PREFIX_FORMAT = "{:>6} {:>7} "
"""The start of each row: its chunk number and its time."""
_BLANK_PREFIX = _PREFIX_FORMAT.format("", "")


class LiveView:
    def __init__(self, out: Terminal, *, parsers: Sequence[str] | None = None) -> None:
        """Set the table up for `show_chunks` or, if `parsers` is not None, for `show_steps`."""
        self._out = out
        if parsers is None:
            text_columns = [GridColumn("server sent", wrap_indent=2)]
        else:
            text_columns = [GridColumn("parser got", spaces_after=2)]
            text_columns += [
                GridColumn(parser_title(name), wrap_indent=2, spaces_after=2) for name in parsers
            ]
        available = out.width - len(_BLANK_PREFIX) - _TOKENS_WIDTH - 2
        text_width = min(max(available // len(text_columns) - 2, _MIN_TEXT_WIDTH), _MAX_TEXT_WIDTH)
        tokens_column = GridColumn("tokens", wrap_indent=_ID_WIDTH + 1, spaces_after=2)
        self._columns = [tokens_column, *text_columns]
        self._widths = [_TOKENS_WIDTH, *(text_width for _ in text_columns)]
        self._ansi_codes = cache(self._find_ansi_codes)
        self._styled_prefix_format = self._to_ansi(Text(_PREFIX_FORMAT, "dim"))
        self._unprinted_heading = self._to_ansi(Text(_PREFIX_FORMAT.format("#", "time"), "bold"))
        self._unprinted_heading += self._render_lines(heading_lines(self._columns, self._widths))
        self._row_cache: dict[object, str] = {}
        """Rendered rows without their prefixes, keyed by the values that they show."""

    def show_chunks(self, chunks: Sequence[Chunk], tokens: TokenTable) -> None:
        """Print the rows for these chunks from a server."""
        rows = []
        for chunk in chunks:
            for sent in chunk.choices:
                key = sent.delta, sent.token_ids, sent.logprobs, sent.finish_reason
                if key not in self._row_cache:
                    token_lines = tokens_cell(sent.token_ids or (), tokens, _ID_WIDTH)
                    token_lines = token_lines or list(map(_logprob_token_line, sent.logprobs or ()))
                    self._row_cache[key] = self._render_row([token_lines, delta_cell(sent)])
                prefix = self._prefix(chunk.number, sent.choice, chunk.at)
                rows.append(prefix + self._row_cache[key])
            if not chunk.choices:
                prefix = self._prefix(chunk.number, 0, chunk.at)
                rows.append(prefix + self._render_row([[], chunk_note(chunk)]))
        self._print(rows)

    def show_steps(
        self,
        steps: Sequence[RecordedStep],
        tokens: TokenTable,
        deltas: Sequence[Sequence[Delta | None]],
    ) -> None:
        """Print the rows for a local engine's steps. `deltas[i][j]` is parser j's for step i."""
        rows = []
        for (number, choice, step, _, at), step_deltas in zip(steps, deltas, strict=True):
            key = step, *step_deltas
            if key not in self._row_cache:
                cells = [
                    tokens_cell(step.token_ids, tokens, _ID_WIDTH),
                    [render_stream_text(step.text)],
                    *map(_parser_delta_cell, step_deltas),
                ]
                self._row_cache[key] = self._render_row(cells)
            rows.append(self._prefix(number, choice, at) + self._row_cache[key])
        self._print(rows)

    def _prefix(self, number: int, choice: int, at: float | None) -> str:
        label = f"{number}/{choice}" if choice else number
        return self._styled_prefix_format.format(label, f"{at or 0:.2f}s")

    def _print(self, rows: Sequence[str]) -> None:
        heading, self._unprinted_heading = self._unprinted_heading, ""
        self._out.print(Segments([Segment(heading + "".join(rows))]), crop=False)

    def _render_row(self, cells: Sequence[Cell]) -> str:
        """Pad the cells directly, and use the slower `row_lines` only for a multi-line row."""
        row = ""
        for cell, column, width in zip(cells, self._columns, self._widths, strict=True):
            padding = width - sum(line.cell_len for line in cell)
            if padding < 0 or len(cell) > 1:
                return self._render_lines(row_lines(self._columns, self._widths, cells))
            row += "".join(map(self._to_ansi, cell)) + " " * (padding + column.spaces_after)
        return row.rstrip(" ") + "\n"

    def _render_lines(self, lines: Iterable[Text]) -> str:
        """Join the lines of one row, with those after the first indented past the prefix."""
        return f"\n{_BLANK_PREFIX}".join(self._to_ansi(line).rstrip(" ") for line in lines) + "\n"

    def _to_ansi(self, line: Text) -> str:
        """Write a line's styles as ANSI codes. Its spans must be in order, and must not overlap."""
        plain, styled, offset = line.plain, "", 0
        for start, end, style in line.spans or [Span(0, len(plain), line.style)]:
            style_on, style_off = self._ansi_codes(style)
            styled += plain[offset:start] + style_on + plain[start:end] + style_off
            offset = end
        return styled + plain[offset:]

    def _find_ansi_codes(self, style: StyleType) -> tuple[str, str]:
        """Return the codes that Rich prints before and after text in a style, on this terminal."""
        with self._out.capture() as captured:
            self._out.print(Text("|", style), end="")
        style_on, _, style_off = captured.get().partition("|")
        return style_on, style_off


def _parser_delta_cell(delta: Delta | None) -> Cell:
    """The cell is blank if the parser sent nothing for the step."""
    return delta_cell(ChunkChoice(chunk=0, choice=0, delta=delta)) if delta and any(delta) else []


def _logprob_token_line(token: Token) -> Text:
    """Render a token from a chunk's logprobs. Its ID is negative if the server did not give it."""
    token_id = f"{token.id if token.id >= 0 else '':>{_ID_WIDTH}} "
    return Text.assemble((token_id, "dim"), render_stream_text(token.text))
