"""The debugger's dialogs: a question with an input line, and the help."""

from collections.abc import Sequence
from typing import ClassVar

from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from streamcheck.views.pages import LEGEND

_MOVEMENT_KEYS = [
    ("↑ ↓ j k", "Move by a chunk"),
    ("PgUp PgDn g G", "By a page, to the start, to the end"),
    ("tab, enter", "To the next pane; from a finding to its chunk, then to its cause"),
    ("ctrl+p", "The command palette, with the themes"),
]


class Question(ModalScreen[str | None]):
    BINDINGS: ClassVar[list[BindingType]] = [("escape", "dismiss", "Cancel")]

    def __init__(self, question: str, answer: str = "", *, replacing: bool = True) -> None:
        """With `replacing`, typing replaces the initial `answer`. Otherwise it is appended."""
        super().__init__()
        self._question = question
        self._input = Input(answer, select_on_focus=replacing, compact=True)

    def compose(self) -> ComposeResult:
        yield Vertical(Static(Text(self._question)), self._input)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value)


class Help(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [("escape,question_mark,q,enter", "dismiss", "Close")]

    def __init__(self, keys: Sequence[tuple[str, str]]) -> None:
        super().__init__()
        self._keys = [*_MOVEMENT_KEYS, *keys]

    def compose(self) -> ComposeResult:
        table = Table.grid(padding=(0, 2))
        for key, description in self._keys:
            table.add_row(Text(key, "bold"), Text(description))
        legend = Text(f"\n{LEGEND}\nIn the reply: ⟪should not be here⟫ ⟦lost never arrived⟧", "dim")
        with VerticalScroll() as box:
            box.border_title = "Keys (escape closes)"
            yield from (Static(table), Static(legend))
