"""Prints to the terminal: lines, wrapped prose, errors, and the progress of slow work."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

from rich.console import Console
from rich.segment import Segment, Segments
from rich.text import Text

from streamcheck.model.wording import visible

_SECONDS_BETWEEN_PROGRESS_LINES = 5
_MIN_WRAP_WIDTH = 20
_Item = TypeVar("_Item")
_shows_progress = True


class Terminal(Console):
    """A Rich console that never reads markup or emoji codes in the text that it prints."""

    def __init__(self, *, stderr: bool = False) -> None:
        super().__init__(stderr=stderr, markup=False, emoji=False, highlight=False)
        self.wraps_prose = self.is_terminal or "COLUMNS" in os.environ
        """It is False in a pipe, so that each message stays on one line for grep."""

    def on_broken_pipe(self) -> None:
        """Discard all further output, where Rich would exit.

        A capture can then finish its recording, and the exit code still reflects the findings.
        """
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())

    def put(self, line: Text) -> None:
        """Print one line without wrapping it, and without its trailing spaces."""
        line.rstrip()
        self.print(line, soft_wrap=True)

    def put_rendered(self, lines: str) -> None:
        """Print what `capture` took from a terminal like this one."""
        self.print(Segments([Segment(lines)]), crop=False)

    def paragraph(self, prose: str | Text, style: str = "", *, prefix: Text | None = None) -> None:
        """Print prose after `prefix`, and indent its wrapped lines by the width of the prefix.

        A `str` has its control characters escaped and is given `style`. A `Text` is used as it is.
        """
        text = Text(visible(prose), style) if isinstance(prose, str) else prose
        prefix = prefix or Text()
        width = self.width - prefix.cell_len
        should_wrap = self.wraps_prose and width >= _MIN_WRAP_WIDTH
        for line in text.wrap(self, width) if should_wrap else [text]:
            self.put(Text.assemble(prefix, line))
            prefix = Text(" " * prefix.cell_len)


def hide_progress() -> None:
    """Show no progress in this process from now on, as another process has the terminal."""
    global _shows_progress
    _shows_progress = False


@contextmanager
def working(activity: str) -> Iterator[None]:
    """Show a spinner on standard error while the block runs. Without a terminal, print one line."""
    stderr = Terminal(stderr=True)
    if not (stderr.is_terminal and _shows_progress):
        if _shows_progress:
            stderr.paragraph(f"{activity}…")
        yield
        return
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
    from rich.table import Column

    label = TextColumn("{task.description}", markup=False, table_column=Column(overflow="fold"))
    with Progress(
        SpinnerColumn(), label, TimeElapsedColumn(), console=stderr, transient=True
    ) as progress:
        progress.add_task(visible(activity), total=None)
        yield


@contextmanager
def progress_bar(activity: str) -> Iterator[Callable[[int, int], None]]:
    """Show a progress bar on standard error, and yield its `update(done, total)` function.

    Without a terminal, a line is printed every few seconds instead, so quick work prints nothing.
    """
    stderr, last_printed = Terminal(stderr=True), time.monotonic()

    def print_progress(done: int, total: int) -> None:
        nonlocal last_printed
        if _shows_progress and time.monotonic() - last_printed > _SECONDS_BETWEEN_PROGRESS_LINES:
            stderr.paragraph(f"{activity}: {done:,} of {total:,}")
            last_printed = time.monotonic()

    if not (stderr.is_terminal and _shows_progress):
        yield print_progress
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    label = TextColumn("{task.description}", markup=False)
    with Progress(
        label, BarColumn(), MofNCompleteColumn(), console=stderr, transient=True
    ) as progress:
        task = progress.add_task(visible(activity), total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)


@contextmanager
def with_progress(items: Sequence[_Item], activity: str) -> Iterator[Iterable[_Item]]:
    """Give the items to loop over, under a progress bar if there are several and a terminal."""

    def counted(update: Callable[[int, int], None]) -> Iterator[_Item]:
        for done, item in enumerate(items):
            update(done, len(items))
            yield item

    if len(items) < 2 or not sys.stderr.isatty():
        yield items
        return
    with progress_bar(activity) as update:
        yield counted(update)


def print_error(message: str) -> None:
    """Print a one-line error message on standard error, unless that cannot be written."""
    with suppress(OSError):
        print(f"streamcheck: {visible(message)}", file=sys.stderr)
