"""A stream's rows as they arrive. Nothing can be measured first, so the columns share the width."""

from collections.abc import Sequence

from rich.text import Text

from streamcheck.model.stream import Chunk, Part
from streamcheck.model.tokens import TokenTable
from streamcheck.views.cells import Cell, delta_cell, fragment, tokens_cell
from streamcheck.views.console import Terminal
from streamcheck.views.grid import Slot, heading, lay_out, title_of
from streamcheck.views.table import chunk_note
from streamcheck_parsers.boundary import Delta

_ID_WIDTH = 6
_FIXED = {
    Slot("#", right=True): 6,
    Slot("time", right=True): 7,
    Slot("tokens", hang=_ID_WIDTH + 1, gap=2): 20,
}


class LiveView:
    def __init__(self, out: Terminal, *, parsers: Sequence[str] | None = None) -> None:
        """With `parsers`, it shows an engine's steps and a column for each parser."""
        self._out = out
        self._of_steps = parsers is not None
        shared = [Slot("server sent", hang=2)] if parsers is None else [Slot("parser got", gap=2)]
        shared += [Slot(title_of(name), hang=2, gap=2) for name in parsers or ()]
        room = out.width - sum(width + slot.gap for slot, width in _FIXED.items())
        self._slots = [*_FIXED, *shared]
        self._widths = [*_FIXED.values(), *[min(max(room // len(shared) - 2, 6), 40)] * len(shared)]
        self._started = False

    def show(
        self,
        chunks: Sequence[Chunk],
        tokens: TokenTable,
        deltas: Sequence[Sequence[Delta | None]] = (),
    ) -> None:
        """`deltas` has, for each chunk, what each parser made of it."""
        lines = [] if self._started else list(heading(self._slots, self._widths))
        self._started = True
        for n, chunk in enumerate(chunks):
            rows = [
                (p.choice, self._cells(p, tokens, deltas[n] if deltas else ())) for p in chunk.parts
            ]
            for choice, cells in rows or [(0, [[], chunk_note(chunk)])]:
                number = Text(f"{chunk.number}/{choice}" if choice else str(chunk.number), "dim")
                time = Text(f"{chunk.at or 0:.2f}s", "dim")
                lines += lay_out(self._slots, self._widths, [[number], [time], *cells])
        for line in lines:
            line.rstrip()
        self._out.put(Text("\n").join(lines))

    def _cells(self, part: Part, tokens: TokenTable, deltas: Sequence[Delta | None]) -> list[Cell]:
        ids = tokens_cell(part.token_ids or (), tokens, _ID_WIDTH)
        if not self._of_steps:
            return [ids, delta_cell(part)]
        parsed = [delta_cell(Part(0, 0, delta)) if delta and any(delta) else [] for delta in deltas]
        return [ids, [fragment(part.delta.content)], *parsed]
