"""A stream's rows as they arrive. Nothing can be measured first, so the columns share the width."""

from collections.abc import Sequence

from rich.text import Text

from streamcheck.model.stream import Chunk
from streamcheck.model.tokens import TokenTable
from streamcheck.views.cells import delta_cell, tokens_cell
from streamcheck.views.console import Terminal
from streamcheck.views.grid import Slot, heading, lay_out
from streamcheck.views.table import chunk_note

_ID_WIDTH = 6
_SLOTS = (
    Slot("#", gap=2, right=True),
    Slot("time", gap=2, right=True),
    Slot("tokens", hang=_ID_WIDTH + 1, gap=2),
    Slot("server sent", hang=2),
)


class LiveView:
    def __init__(self, out: Terminal) -> None:
        self._out = out
        self._widths = [7, 7, 24, max(out.width - 44, 12)]
        self._started = False

    def show(self, chunks: Sequence[Chunk], tokens: TokenTable) -> None:
        lines = [] if self._started else list(heading(_SLOTS, self._widths))
        self._started = True
        for chunk in chunks:
            rows = [
                (
                    part.choice,
                    tokens_cell(part.token_ids or (), tokens, _ID_WIDTH),
                    delta_cell(part),
                )
                for part in chunk.parts
            ]
            for choice, ids, sent in rows or [(0, [], chunk_note(chunk))]:
                number = Text(f"{chunk.number}/{choice}" if choice else str(chunk.number), "dim")
                time = Text(f"{chunk.at or 0:.2f}s", "dim")
                lines += lay_out(_SLOTS, self._widths, [[number], [time], ids, sent])
        for line in lines:
            line.rstrip()
        if lines:
            self._out.put(Text("\n").join(lines))
