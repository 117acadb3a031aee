"""A list of any length with a cursor. Only the lines on the screen are rendered."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

_MARGIN = 2


class Lines(ScrollView, can_focus=True):
    COMPONENT_CLASSES: ClassVar[set[str]] = {"lines--cursor"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "move(1)", show=False),
        Binding("up,k", "move(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("home,g", "first", show=False),
        Binding("end,G", "last", show=False),
        Binding("enter", "choose", show=False),
    ]

    @dataclass
    class Moved(Message):
        lines: "Lines"

        @property
        def control(self) -> "Lines":
            return self.lines

    class Chosen(Moved):
        """Enter was pressed."""

    def __init__(self, *, id: str) -> None:
        super().__init__(id=id)
        self.cursor = 0
        self.count = 0
        self._line: Callable[[int], Text] = lambda _: Text()

    def fill(self, count: int, line: Callable[[int], Text]) -> None:
        self.count, self._line = count, line
        self.cursor = max(min(self.cursor, count - 1), 0)
        self.virtual_size = Size(0, count)
        self.refresh()
        self.call_after_refresh(self._scroll_to_cursor)

    def go(self, row: int, *, silently: bool = False) -> None:
        self.cursor = max(min(row, self.count - 1), 0)
        self._scroll_to_cursor()
        self.refresh()
        if not silently:
            # If a parent called this, Textual would stop the message from bubbling past it.
            self.post_message(self.Moved(self).set_sender(self))

    def render_line(self, y: int) -> Strip:
        row, style = self.scroll_offset.y + y, self.rich_style
        width = self.scrollable_content_region.width
        if row >= self.count:
            return Strip.blank(width, style)
        if row == self.cursor:
            style += self.get_component_rich_style("lines--cursor")
        text = Text.assemble("›" if row == self.cursor else " ", self._line(row), style=style)
        return Strip(text.render(self.app.console)).crop_extend(0, width, style)

    def action_move(self, rows: int) -> None:
        self.go(self.cursor + rows)

    def action_page(self, pages: int) -> None:
        self.go(self.cursor + pages * max(self.size.height - 1, 1))

    def action_first(self) -> None:
        self.go(0)

    def action_last(self) -> None:
        self.go(self.count - 1)

    def action_choose(self) -> None:
        self.post_message(self.Chosen(self))

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is not None and (row := self.scroll_offset.y + offset.y) < self.count:
            self.go(row)

    def _scroll_to_cursor(self) -> None:
        height, top = self.size.height, self.scroll_offset.y
        margin = min(_MARGIN, max(height - 1, 0) // 2)
        top = min(max(top, self.cursor + margin + 1 - height), self.cursor - margin)
        self.scroll_to(y=max(top, 0), animate=False, immediate=True, force=True)
