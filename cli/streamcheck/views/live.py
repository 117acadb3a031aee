"""A stream's rows as they arrive. Nothing can be measured first, so the columns share the width.

Rich takes longer to draw a row than a fast server takes to send one. So rows are put together as
strings, and all of a row but its number and time is kept, since most repeat an earlier one.
"""

from collections.abc import Iterable, Sequence
from functools import cache

from rich.segment import Segment, Segments
from rich.style import StyleType
from rich.text import Span, Text

from streamcheck.model.inputs import RecordedStep
from streamcheck.model.stream import Chunk, ChunkChoice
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
        shared = [Slot("server sent", hang=2)] if parsers is None else [Slot("parser got", gap=2)]
        shared += [Slot(title_of(name), hang=2, gap=2) for name in parsers or ()]
        room = out.width - len(_PLACE.format("", "")) - _TOKENS_WIDTH - 2
        self._slots = [Slot("tokens", hang=_ID_WIDTH + 1, gap=2), *shared]
        self._widths = [_TOKENS_WIDTH, *[min(max(room // len(shared) - 2, 6), 40)] * len(shared)]
        self._codes = cache(self._codes_of)
        self._place = self._painted(Text(_PLACE, "dim"))
        self._heading = self._painted(Text(_PLACE.format("#", "time"), "bold"))
        self._heading += self._lines(heading(self._slots, self._widths))
        self._seen: dict[object, str] = {}

    def show_chunks(self, chunks: Sequence[Chunk], tokens: TokenTable) -> None:
        rows = []
        for chunk in chunks:
            for sent in chunk.choices:
                key = sent.delta, sent.token_ids, sent.logprobs, sent.finish_reason
                if key not in self._seen:
                    ids = tokens_cell(sent.token_ids or (), tokens, _ID_WIDTH)
                    ids = ids or [_logprob(token) for token in sent.logprobs or ()]
                    self._seen[key] = self._row([ids, delta_cell(sent)])
                rows.append(self._start(chunk.number, sent.choice, chunk.at) + self._seen[key])
            if not chunk.choices:
                rows.append(
                    self._start(chunk.number, 0, chunk.at) + self._row([[], chunk_note(chunk)])
                )
        self._print(rows)

    def show_steps(
        self,
        steps: Sequence[RecordedStep],
        tokens: TokenTable,
        deltas: Sequence[Sequence[Delta | None]],
    ) -> None:
        """`deltas` has, for each step, what each parser made of it."""
        rows = []
        for (number, choice, step, _, at), parsed in zip(steps, deltas, strict=True):
            key = step, *parsed
            if key not in self._seen:
                cells = [tokens_cell(step.token_ids, tokens, _ID_WIDTH), [fragment(step.text)]]
                cells += [delta_cell(ChunkChoice(0, 0, d)) if d and any(d) else [] for d in parsed]
                self._seen[key] = self._row(cells)
            rows.append(self._start(number, choice, at) + self._seen[key])
        self._print(rows)

    def _start(self, number: int, choice: int, at: float | None) -> str:
        return self._place.format(f"{number}/{choice}" if choice else number, f"{at or 0:.2f}s")

    def _print(self, rows: Sequence[str]) -> None:
        heading, self._heading = self._heading, ""
        self._out.print(Segments([Segment(heading + "".join(rows))]), crop=False)

    def _row(self, cells: Sequence[Cell]) -> str:
        row = ""
        for cell, slot, width in zip(cells, self._slots, self._widths, strict=True):
            room = width - sum(line.cell_len for line in cell)
            if room < 0 or len(cell) > 1:
                return self._lines(lay_out(self._slots, self._widths, cells))
            row += "".join(map(self._painted, cell)) + " " * (room + slot.gap)
        return row.rstrip(" ") + "\n"

    def _lines(self, lines: Iterable[Text]) -> str:
        return _UNDER_PLACE.join(self._painted(line).rstrip(" ") for line in lines) + "\n"

    def _painted(self, line: Text) -> str:
        """The spans of these cells are in order, and do not overlap."""
        plain, painted, at = line.plain, "", 0
        for start, end, style in line.spans or [Span(0, len(plain), line.style)]:
            on, off = self._codes(style)
            painted += plain[at:start] + on + plain[start:end] + off
            at = end
        return painted + plain[at:]

    def _codes_of(self, style: StyleType) -> tuple[str, str]:
        """Return what this terminal needs before and after a text in that style."""
        with self._out.capture() as drawn:
            self._out.print(Text("|", style), end="")
        return drawn.get().partition("|")[::2]


def _logprob(token: Token) -> Text:
    known = f"{token.id if token.id >= 0 else '':>{_ID_WIDTH}} "
    return Text.assemble((known, "dim"), fragment(token.text))
