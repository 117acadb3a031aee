"""Lays cells out in columns, by terminal cells and not by characters."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, zip_longest
from typing import NamedTuple

from rich.cells import cell_len, chop_cells
from rich.text import Text

from streamcheck.model.wording import visible
from streamcheck.views.cells import Cell

_NARROWEST = 4


class Slot(NamedTuple):
    title: str
    hang: int = 0
    """How far a line that continues another is indented."""
    gap: int = 1
    right: bool = False


def fit_widths(slots: Sequence[Slot], rows: Sequence[Sequence[Cell]], total: int) -> list[int]:
    """Give each column the width of its longest line, then narrow the widest until all fit."""
    widths = [
        max(
            1, *map(cell_len, slot.title.split("\n")), *(t.cell_len for row in rows for t in row[n])
        )
        for n, slot in enumerate(slots)
    ]
    room = total - sum(slot.gap for slot in slots[:-1])

    def capped(cap: int) -> list[int]:
        return [min(width, cap + slot.hang) for width, slot in zip(widths, slots, strict=True)]

    fitting = (cap for cap in range(room, _NARROWEST, -1) if sum(capped(cap)) <= room)
    return capped(next(fitting, _NARROWEST))


def title_of(spec: str) -> str:
    """A spec's engine and its parsers get a line each, so that its column can be narrow."""
    return visible(spec).replace(":", ":\n")


def heading(slots: Sequence[Slot], widths: Sequence[int]) -> Iterator[Text]:
    titles = [[Text(line, "bold") for line in slot.title.split("\n")] for slot in slots]
    return lay_out([slot._replace(hang=0) for slot in slots], widths, titles)


def lay_out(slots: Sequence[Slot], widths: Sequence[int], row: Sequence[Cell]) -> Iterator[Text]:
    wrapped = [
        [part for line in cell for part in _wrap(line, width, slot.hang)]
        for cell, slot, width in zip(row, slots, widths, strict=True)
    ]
    for texts in zip_longest(*wrapped, fillvalue=Text()):
        line = Text()
        for text, slot, width in zip(texts, slots, widths, strict=True):
            padding = " " * (width - text.cell_len)
            line.append(padding if slot.right else "")
            line.append_text(text)
            line.append(("" if slot.right else padding) + " " * slot.gap)
        yield line


def on_one_line(slots: Sequence[Slot], widths: Sequence[int], row: Sequence[Cell]) -> Text:
    """Lay a row out with its cells cut to fit, for where the whole of them is shown elsewhere."""
    texts = [Text(" ").join(cell) for cell in row]
    for text, width in zip(texts, widths, strict=True):
        text.truncate(width, overflow="ellipsis")
    return next(lay_out(slots, widths, [[text] for text in texts]))


def _wrap(line: Text, width: int, hang: int) -> list[Text]:
    if line.cell_len <= width:
        return [line]
    first = chop_cells(line.plain, width)[0]
    rest = chop_cells(line.plain[len(first) :], max(width - hang, 2))
    head, *tail = line.divide(accumulate(map(len, [first, *rest[:-1]])))
    return [head, *(Text.assemble(" " * hang, part) for part in tail)]
