"""The top of the screen: an overview strip of the whole stream, and the table of chunks."""

from functools import partial

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widgets import Static

from streamcheck.tui.lines import Lines
from streamcheck.views.grid import heading_lines
from streamcheck.views.outline import Outline


class ChunkTable(Vertical):
    def __init__(self) -> None:
        super().__init__()
        self.lines = Lines(id="chunks")
        self._strip = Static(id="strip")
        self._heading = Static(id="heading")
        self._outline: Outline | None = None
        self._strip_without_cursor = Text()

    def compose(self) -> ComposeResult:
        yield from (self._strip, self._heading, self.lines)

    def show(self, outline: Outline) -> None:
        self._outline = outline
        widths = outline.widths(self.size.width - 2)  # One for the cursor, one for the scroll bar.
        titles = (Text.assemble(" ", line) for line in heading_lines(outline.grid_columns, widths))
        self._heading.update(Text("\n").join(titles))
        self.lines.fill(len(outline.rows), partial(outline.line, widths=widths))
        self._strip_without_cursor = outline.overview(self.size.width)
        self.mark_cursor()

    def mark_cursor(self) -> None:
        if self._outline:
            strip = self._strip_without_cursor.copy()
            columns = self._outline.overview_columns(self.lines.cursor, self.size.width)
            strip.stylize("reverse", columns.start, columns.stop)
            self._strip.update(strip, layout=False)

    def on_resize(self) -> None:
        if self._outline:
            self.show(self._outline)

    def on_click(self, event: events.Click) -> None:
        if self._outline and event.widget is self._strip:
            self.lines.go(
                self._outline.overview_row(event.screen_x - self.region.x, self.size.width)
            )
