"""A stream's rows as they arrive. Nothing can be measured first, so the columns share the width.

Laying a row out takes longer than a fast server takes to send one. Most rows repeat an earlier one
in all but their number and time, so the rest of each is kept as it was drawn.
"""

from collections.abc import Iterable, Sequence

from rich.segment import Segment, Segments
from rich.text import Text

from streamcheck.model.stream import Chunk, Part
from streamcheck.model.tokens import TokenTable
from streamcheck.views.cells import Cell, delta_cell, fragment, tokens_cell
from streamcheck.views.console import Terminal
from streamcheck.views.grid import Slot, heading, lay_out, title_of
from streamcheck.views.table import chunk_note
from streamcheck_parsers.boundary import Delta, Token

_ID_WIDTH = 6
_TOKENS_WIDTH = 20
_PLACE = "{:>6} {:>7} "
_UNDER_PLACE = "\n" + _PLACE.format("", "")


class LiveView:
    def __init__(self, out: Terminal, *, parsers: Sequence[str] | None = None) -> None:
        """With `parsers`, it shows an engine's steps and a column for each parser."""
        self._out = out
        self._of_steps = parsers is not None
        shared = [Slot("server sent", hang=2)] if parsers is None else [Slot("parser got", gap=2)]
        shared += [Slot(title_of(name), hang=2, gap=2) for name in parsers or ()]
        room = out.width - len(_PLACE.format("", "")) - _TOKENS_WIDTH - 2
        self._slots = [Slot("tokens", hang=_ID_WIDTH + 1, gap=2), *shared]
        self._widths = [_TOKENS_WIDTH, *[min(max(room // len(shared) - 2, 6), 40)] * len(shared)]
        self._place = self._drawn([Text(_PLACE, "dim")])
        self._heading = self._drawn([Text(_PLACE.format("#", "time"), "bold")])
        self._heading += self._columns(heading(self._slots, self._widths))
        self._seen: dict[object, str] = {}

    def show(
        self,
        chunks: Sequence[Chunk],
        tokens: TokenTable,
        deltas: Sequence[Sequence[Delta | None]] = (),
    ) -> None:
        """`deltas` has, for each chunk, what each parser made of it."""
        rows, self._heading = [self._heading], ""
        for n, chunk in enumerate(chunks):
            time = f"{chunk.at or 0:.2f}s"
            parsed = tuple(deltas[n]) if deltas else ()
            for part in chunk.parts:
                key = part.delta, part.token_ids, part.logprobs, part.finish_reason, parsed
                if key not in self._seen:
                    self._seen[key] = self._row(self._cells(part, tokens, parsed))
                number = f"{chunk.number}/{part.choice}" if part.choice else chunk.number
                rows += self._place.format(number, time), self._seen[key]
            if not chunk.parts:
                rows += self._place.format(chunk.number, time), self._row([[], chunk_note(chunk)])
        self._out.print(Segments([Segment("".join(rows))]), crop=False)

    def _cells(self, part: Part, tokens: TokenTable, deltas: Sequence[Delta | None]) -> list[Cell]:
        ids = tokens_cell(part.token_ids or (), tokens, _ID_WIDTH)
        ids = ids or [_logprob(token) for token in part.logprobs or ()]
        if not self._of_steps:
            return [ids, delta_cell(part)]
        parsed = [delta_cell(Part(0, 0, delta)) if delta and any(delta) else [] for delta in deltas]
        return [ids, [fragment(part.delta.content)], *parsed]

    def _row(self, cells: Sequence[Cell]) -> str:
        return self._columns(lay_out(self._slots, self._widths, cells))

    def _columns(self, lines: Iterable[Text]) -> str:
        lines = list(lines)
        for line in lines:
            line.rstrip()
        return self._drawn(lines).replace("\n", _UNDER_PLACE) + "\n"

    def _drawn(self, lines: Iterable[Text]) -> str:
        with self._out.capture() as drawn:
            self._out.print(Segments(Text("\n").join(lines).render(self._out)), crop=False)
        return drawn.get()


def _logprob(token: Token) -> Text:
    known = f"{token.id if token.id >= 0 else '':>{_ID_WIDTH}} "
    return Text.assemble((known, "dim"), fragment(token.text))
