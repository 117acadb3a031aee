"""The terminal, and lines of prose on it."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from streamcheck.model.wording import visible

_QUIET_SECONDS = 5


class Terminal(Console):
    def __init__(self, *, stderr: bool = False) -> None:
        super().__init__(stderr=stderr, markup=False, emoji=False, highlight=False)
        self.wraps = self.is_terminal or "COLUMNS" in os.environ

    def on_broken_pipe(self) -> None:
        """Go on unheard, so that a capture ends whole and the exit code still gives the verdict."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())

    def put(self, line: Text) -> None:
        line.rstrip()
        self.print(line, soft_wrap=True)

    def say(self, words: str | Text, style: str = "", *, lead: Text | None = None) -> None:
        """Print prose, hanging under `lead`. In a pipe it stays on one line, for grep."""
        text = Text(visible(words), style) if isinstance(words, str) else words
        lead = lead or Text()
        room = self.width - lead.cell_len
        wraps = self.wraps and room >= 20
        for line in text.wrap(self, room) if wraps else [text]:
            self.put(Text.assemble(lead, line))
            lead = Text(" " * lead.cell_len)


@contextmanager
def working(doing: str) -> Iterator[None]:
    """Show on standard error that something slow is going on."""
    aside = Terminal(stderr=True)
    if not aside.is_terminal:
        aside.say(f"{doing}…")
        yield
        return
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
    from rich.table import Column

    words = TextColumn("{task.description}", markup=False, table_column=Column(overflow="fold"))
    with Progress(
        SpinnerColumn(), words, TimeElapsedColumn(), console=aside, transient=True
    ) as shown:
        shown.add_task(visible(doing), total=None)
        yield


@contextmanager
def counting(doing: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a way to say how much is done, of how much. Quick work shows nothing in a log."""
    aside, said = Terminal(stderr=True), time.monotonic()

    def in_log(done: int, total: int) -> None:
        nonlocal said
        if time.monotonic() - said > _QUIET_SECONDS:
            aside.say(f"{doing}: {done:,} of {total:,}")
            said = time.monotonic()

    if not aside.is_terminal:
        yield in_log
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    words = TextColumn("{task.description}", markup=False)
    with Progress(words, BarColumn(), MofNCompleteColumn(), console=aside, transient=True) as shown:
        task = shown.add_task(visible(doing), total=None)
        yield lambda done, total: shown.update(task, completed=done, total=total)


def complain(message: str) -> None:
    """Print the one line of a job that could not be done."""
    print(f"streamcheck: {visible(message)}", file=sys.stderr)
