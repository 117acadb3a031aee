"""The list of the open recordings with their verdicts, and its filter."""

import os
from collections.abc import Callable, Sequence
from typing import ClassVar

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen
from textual.widgets import Footer, Input, Static

from streamcheck.errors import StreamcheckError
from streamcheck.model.wording import common_prefix_length, shorten, visible
from streamcheck.traffic.selecting import model_of, server_of
from streamcheck.traffic.verdict import Verdict
from streamcheck.tui.lines import Lines
from streamcheck.tui.traffic import Traffic
from streamcheck.views.diagnoses import LAYER_NAMES
from streamcheck.views.traffic import turn_label, verdict_symbol, verdict_words

_WIDE = 130
_NAME_WIDTH, _TURN_WIDTH, _MODEL_WIDTH, _VERDICT_WIDTH = 30, 10, 18, 50
_FILTER_HINT = "/ filters: faulty, a rule, a model, a server, a time, a name or a question"


class RecordingList(ModalScreen[str | None]):
    """It is dismissed with the file to open. One instance is kept, so that its filter lasts."""

    AUTO_FOCUS = "#recordings"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("slash", "filter", "filter", priority=True),
        Binding("b", "faulty(1)", "next faulty"),
        Binding("B", "faulty(-1)", show=False),
        Binding("left_square_bracket", "turn(-1)", "previous turn"),
        Binding("right_square_bracket", "turn(1)", "next turn"),
        Binding("escape,l,q", "close", "back"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._files: Sequence[str] = ()
        self._traffic = Traffic()
        self._shown: list[str] = []
        self._folder = ""
        self._totals, self._about = Static(id="totals"), Static(id="about")
        self._filter = Input(placeholder=_FILTER_HINT, compact=True)
        self._lines = Lines(id="recordings")

    def compose(self) -> ComposeResult:
        yield from (self._totals, self._filter, self._lines, self._about)
        yield Footer(compact=True, show_command_palette=False)

    def show(self, files: Sequence[str], traffic: Traffic, cursor: str | None = None) -> None:
        """The cursor stays on its file, unless `cursor` names another."""
        cursor = cursor or self._selected
        self._files, self._traffic = files, traffic
        first, last = min(files, default=""), max(files, default="")
        self._folder = first[: common_prefix_length(first, last)].rpartition(os.sep)[0]
        words = self._filter.value.lower().split()
        self._shown = [file for file in files if not words or self._matches(file, words)]
        self._lines.fill(len(self._shown), lambda row: self._line(self._shown[row]))
        self._lines.go(self._shown.index(cursor) if cursor in self._shown else 0, silently=True)
        shown = f" · the filter leaves {len(self._shown):,}" * bool(words)
        title = (shorten(self._folder, 30) or "Recordings", "bold")
        self._totals.update(Text.assemble(title, "  ", traffic.totals(), shown))
        self._describe()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not (action == "filter" and self._filter.has_focus)

    def action_filter(self) -> None:
        self.set_focus(self._filter)

    def action_faulty(self, step: int) -> None:
        self._go(lambda file: self._traffic.next_faulty(self._shown, file, step))

    def action_turn(self, step: int) -> None:
        self._go(lambda file: self._traffic.next_turn(file, step))

    def action_close(self) -> None:
        """In the filter, escape first clears that."""
        if self._filter.has_focus:
            self._filter.value = ""
            self.set_focus(self._lines)
        else:
            self.dismiss(None)

    def on_input_changed(self) -> None:
        self.show(self._files, self._traffic)

    def on_input_submitted(self) -> None:
        self.set_focus(self._lines)

    @on(Lines.Moved)
    def _moved(self, message: Lines.Moved) -> None:
        self._describe()
        if isinstance(message, Lines.Chosen) and self._selected:
            self.dismiss(self._selected)

    @property
    def _selected(self) -> str | None:
        return self._shown[self._lines.cursor] if self._shown else None

    def _go(self, find: Callable[[str], str]) -> None:
        try:
            file = find(self._selected or "")
        except StreamcheckError as error:
            self.notify(str(error), markup=False)
            return
        if file not in self._shown:
            self._filter.value = ""
        self.show(self._files, self._traffic, file)

    def _matches(self, file: str, words: Sequence[str]) -> bool:
        facts = [file, "not read" * (file in self._traffic.failures)]
        if verdict := self._traffic.verdicts.get(file):
            facts += [model_of(verdict), server_of(verdict), _time(verdict), _question(verdict)]
            facts += ["faulty" if verdict.is_faulty else "refused" if verdict.error else "healthy"]
            facts += [f"{each.severity} {each.rule}" for each in verdict.findings]
            facts += [each.layer for each in verdict.diagnoses]
        text = " ".join(facts).lower()
        return all(word in text for word in words)

    def _line(self, file: str) -> Text:
        name = file.removeprefix(self._folder + os.sep) if self._folder else file
        name_cell = _cell(Text(shorten(name, _NAME_WIDTH - 2)), _NAME_WIDTH - 1)
        if not (verdict := self._traffic.verdicts.get(file)):
            failure = self._traffic.failures.get(file)
            words = (f"not read: {visible(failure)}", "yellow") if failure else ("checking…", "dim")
            return Text.assemble("? " if failure else "  ", name_cell, words)
        turn = _cell(Text(turn_label(verdict, self._traffic.turn_counts)), _TURN_WIDTH + 1)
        start = Text.assemble(verdict_symbol(verdict), " ", name_cell, turn)
        origin = self._traffic.damage_began_in_turn(verdict)
        if self.app.size.width < _WIDE:
            return start + verdict_words(verdict, origin, self.app.size.width - start.cell_len - 2)
        words_cell = verdict_words(verdict, origin, _VERDICT_WIDTH - 1)
        model = _cell(Text(shorten(model_of(verdict), _MODEL_WIDTH - 2), "dim"), _MODEL_WIDTH)
        time = _cell(Text(_time(verdict)[-8:], "dim"), 10)
        question = visible(_question(verdict))
        return Text.assemble(start, _cell(words_cell, _VERDICT_WIDTH), time, model, question)

    def _describe(self) -> None:
        lines = []
        if verdict := self._traffic.verdicts.get(self._selected or ""):
            facts = filter(None, (_time(verdict), model_of(verdict), server_of(verdict)))
            lines = [Text(visible(" · ".join(facts)), "dim")]
            lines += [Text(f"Asked: {shorten(_question(verdict), 70)}")] * bool(_question(verdict))
            for diagnosis in verdict.diagnoses[:1]:
                layer = f" Layer: {LAYER_NAMES[diagnosis.layer]}. {visible(str(diagnosis.cause))}"
                summary = f"Diagnosis: {visible(str(diagnosis.summary))}."
                lines.append(Text.assemble((summary, "bold"), layer))
        self._about.update(Text("\n").join(lines))


def _cell(text: Text, width: int) -> Text:
    text.truncate(max(width - 1, 1), overflow="ellipsis", pad=True)
    return text + " "


def _time(verdict: Verdict) -> str:
    time = verdict.exchange.time
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}" if time else ""


def _question(verdict: Verdict) -> str:
    return verdict.turn.question if verdict.turn else ""
