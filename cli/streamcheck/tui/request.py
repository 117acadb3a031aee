"""The screen with the request: a line for each tool and message, and the selected one in full."""

from typing import ClassVar

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Footer, Static

from streamcheck.model.request import Request
from streamcheck.model.wording import count, shorten, visible
from streamcheck.tui.lines import Lines
from streamcheck.views.messages import LABEL_WIDTH, entries_of, render_part

_LONGEST_TEXT = 20_000
"""Wrapping a longer text would make the cursor lag."""


class RequestScreen(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("tab", "app.focus_next", "scroll the text"),
        Binding("escape,h,q", "dismiss", "back"),
    ]

    def __init__(self, source: str, request: Request) -> None:
        super().__init__()
        self._entries = entries_of(request)
        sizes = count(len(request.items("messages")), "message"), count(len(request.tools), "tool")
        self._title = Text.assemble((shorten(source, 30), "bold"), f"  request: {', '.join(sizes)}")
        self._lines, self._text = Lines(id="entries"), Static()

    def compose(self) -> ComposeResult:
        yield from (Static(self._title, id="totals"), self._lines)
        yield VerticalScroll(self._text, id="entry")
        yield Footer(compact=True, show_command_palette=False)

    def on_mount(self) -> None:
        self._lines.fill(len(self._entries), self._line)
        self._lines.go(len(self._entries) - 1)

    def _line(self, row: int) -> Text:
        label, parts = self._entries[row]
        length = max((self.app.size.width - LABEL_WIDTH) // len(parts) - 12, 16)
        rendered = (render_part(*part, length, with_size=False) for part in parts)
        return Text.assemble((visible(label).ljust(LABEL_WIDTH), "bold"), Text("  ").join(rendered))

    @on(Lines.Moved)
    def _show_entry(self) -> None:
        lines = []
        for kind, text in self._entries[self._lines.cursor].parts:
            lines += [Text(visible(kind), "bold")] * bool(kind)
            lines += [Text(visible(line)) for line in text[:_LONGEST_TEXT].split("\n")]
            if (more := len(text) - _LONGEST_TEXT) > 0:
                hint = f"… {count(more, 'more character')}: see replay --messages --all"
                lines.append(Text(hint, "dim"))
        self._text.update(Text("\n").join(lines))
        self.query_one("#entry").scroll_home(animate=False)
