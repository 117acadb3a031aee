"""Prints the table of parsers against triggers. Each row is printed as soon as it is known."""

from collections.abc import Sequence

from rich.text import Text

from streamcheck.model.wording import count, shorten, visible
from streamcheck.sweeping.faults import Trigger
from streamcheck.sweeping.matrix import TRIGGERS, Row
from streamcheck.views.console import Terminal
from streamcheck.views.many_changes import show_not_run

COLUMNS: dict[Trigger, str] = {
    "always": "single tokens",
    "non-streaming": "whole reply",
    "shared-step": "shared step",
    "hold-back": "stop string",
    "cut": "token limit",
}
_LEGEND = (
    "Each cause of faults is counted once, under the least that it needs: a single token in each "
    "step, a whole reply that is not streamed, a step that several tokens share, a stop string, or "
    "a token limit."
)
_CELL_WIDTH = 7
_LINE_WIDTH = 80


class MatrixTable:
    def __init__(self, out: Terminal, engines: Sequence[str], names: Sequence[str]) -> None:
        """Print the heading. The engine gets a column only if the rows have more than one."""
        self._out = out
        self._engine_width = max(map(len, engines)) + 1 if len(set(engines)) > 1 else 0
        title = "" if self._engine_width else engines[0]
        self._name_width = max(map(len, [title, *names]))
        for line, start in enumerate(("", title)):
            heading = visible(start).ljust(self._name_width + self._engine_width)
            heading += "".join(COLUMNS[each].split()[line].rjust(_CELL_WIDTH) for each in TRIGGERS)
            out.put(Text(heading, "bold"))

    def show_row(self, row: Row) -> None:
        line = Text(visible(row.name).ljust(self._name_width))
        if self._engine_width:
            line.append(f" {visible(row.engine)}".ljust(self._engine_width), "dim")
        if row.outcome.not_run:
            self._out.put(line.append("  not run", "yellow"))
            return
        for trigger in TRIGGERS:
            found = len(row.outcome.causes(trigger))
            nothing = ("?", "yellow") if row.outcome.is_partial else ("·", "green")
            text, style = (str(found), "red") if found else nothing
            line.append(text.rjust(_CELL_WIDTH), style)
        room = _LINE_WIDTH - len(line) - 2
        if row.partner and room > len("with ..."):
            line.append(f"  {shorten(f'with {row.partner}', room)}", "dim")
        self._out.put(line)

    def show_end(self, rows: Sequence[Row]) -> None:
        reasons = zip(_names(rows), (row.outcome.not_run for row in rows), strict=True)
        show_not_run(self._out, [(name, reason) for name, reason in reasons if reason])
        self._out.line()
        self._out.paragraph(verdict(rows), "bold")
        self._out.paragraph(legend(rows), "dim")


def _names(rows: Sequence[Row]) -> list[str]:
    """Two engines may each have a parser of one name, so each is then named with its engine."""
    has_several_engines = len({row.engine for row in rows}) > 1
    return [f"{row.engine}:{row.name}" if has_several_engines else row.name for row in rows]


def legend(rows: Sequence[Row]) -> str:
    """A row would look healthier than it is if most of its replies were left out in silence."""
    forbidden = dict(zip(_names(rows), (row.outcome.forbidden_count for row in rows), strict=True))
    listed = ", ".join(f"{name} {number:,}" for name, number in forbidden.items() if number)
    if not listed:
        return _LEGEND
    return f"{_LEGEND} Replies that a parser's own grammar forbids are not counted: {listed}."


def verdict(rows: Sequence[Row]) -> str:
    swept = [row.outcome for row in rows if not row.outcome.not_run]
    faulty = sum(bool(each.causes()) for each in swept)
    text = f"Faults in {faulty:,} of the " if faulty else "No faults found in the "
    text += f"{count(len(swept), 'parser')} swept"
    if len(swept) < len(rows):
        text += f"; {len(rows) - len(swept):,} not run"
    if partial := sum(each.is_partial for each in swept):
        text += f"; {partial:,} swept only in part, as the budget ran out or an input failed"
    return text + "."
