"""Fits cells into columns. Widths are display widths, in which a CJK character counts as two."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, zip_longest
from typing import NamedTuple

from rich.cells import cell_len, chop_cells
from rich.text import Text

from streamcheck.model.wording import visible
from streamcheck.views.cells import Cell

_MIN_WIDTH_LIMIT = 4


class GridColumn(NamedTuple):
    title: str
    wrap_indent: int = 0
    """The indent of a line's continuation, when the line is too long for the column."""
    spaces_after: int = 1
    align_right: bool = False


def fit_widths(
    columns: Sequence[GridColumn], rows: Sequence[Sequence[Cell]], total_width: int
) -> list[int]:
    """Give each column the width of its longest line, then narrow the widest until all fit."""
    full_widths = []
    for index, column in enumerate(columns):
        title_widths = map(cell_len, column.title.split("\n"))
        line_widths = (line.cell_len for row in rows for line in row[index])
        full_widths.append(max(1, *title_widths, *line_widths))
    available = total_width - sum(column.spaces_after for column in columns[:-1])

    def limited_to(limit: int) -> list[int]:
        return [
            min(width, limit + column.wrap_indent)
            for width, column in zip(full_widths, columns, strict=True)
        ]

    for limit in range(available, _MIN_WIDTH_LIMIT, -1):
        if sum(widths := limited_to(limit)) <= available:
            return widths
    return limited_to(_MIN_WIDTH_LIMIT)


def parser_title(spec: str) -> str:
    """Return a parser's column title. It breaks after a colon, so that the column can be narrow."""
    return visible(spec).replace(":", ":\n")


def heading_lines(columns: Sequence[GridColumn], widths: Sequence[int]) -> Iterator[Text]:
    titles = [[Text(line, "bold") for line in column.title.split("\n")] for column in columns]
    return row_lines([column._replace(wrap_indent=0) for column in columns], widths, titles)


def row_lines(
    columns: Sequence[GridColumn], widths: Sequence[int], row: Sequence[Cell]
) -> Iterator[Text]:
    """Yield the lines of one row, with each cell wrapped and padded to its column's width."""
    wrapped_cells = [
        [wrapped for line in cell for wrapped in _wrap(line, width, column.wrap_indent)]
        for cell, column, width in zip(row, columns, widths, strict=True)
    ]
    for texts in zip_longest(*wrapped_cells, fillvalue=Text()):
        line = Text()
        for text, column, width in zip(texts, columns, widths, strict=True):
            padding = " " * (width - text.cell_len)
            left, right = (padding, "") if column.align_right else ("", padding)
            line.append(left)
            line.append_text(text)
            line.append(right + " " * column.spaces_after)
        yield line


def truncated_row(
    columns: Sequence[GridColumn], widths: Sequence[int], row: Sequence[Cell]
) -> Text:
    """Return a row as one line, with its cells truncated. The debugger shows the rest in a pane."""
    texts = [Text(" ").join(cell) for cell in row]
    for text, width in zip(texts, widths, strict=True):
        text.truncate(width, overflow="ellipsis")
    return next(row_lines(columns, widths, [[text] for text in texts]))


def _wrap(line: Text, width: int, indent: int) -> list[Text]:
    """Break a line at the width and not between words, so that every space in it is kept."""
    if line.cell_len <= width:
        return [line]
    first = chop_cells(line.plain, width)[0]
    rest = chop_cells(line.plain[len(first) :], max(width - indent, 2))
    head, *tail = line.divide(accumulate(map(len, [first, *rest[:-1]])))
    return [head, *(Text.assemble(" " * indent, continuation) for continuation in tail)]
