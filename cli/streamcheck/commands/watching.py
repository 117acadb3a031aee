"""`sweep --watch`: after each edit, tries the known faults first, and then sweeps again."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from rich.text import Text

from streamcheck.analysis.session import Session
from streamcheck.engines.parser_under_test import ParserUnderTest
from streamcheck.engines.worker import SourceChanged
from streamcheck.errors import StreamcheckError
from streamcheck.jobs.spreading import Jobs
from streamcheck.model.wording import count
from streamcheck.sources.watching import watch_python_source
from streamcheck.sweeping.rechecking import KnownCause, Recheck, recheck
from streamcheck.views.console import Terminal, print_error
from streamcheck.views.sweeps import title_of


@dataclass
class Watch:
    session: Session
    jobs: Jobs
    specs: Sequence[str]
    ignored: frozenset[str]
    sweep: Callable[[Sequence[ParserUnderTest]], object]
    known: dict[str, list[KnownCause]]
    """The causes that the last whole sweep found, by spec. `sweep` keeps it up to date."""

    def run(self, sources: Sequence[str]) -> None:
        """Go on until Ctrl-C. An edit cancels a running sweep, whose result would be stale."""
        pool = self.session.pool
        with _watching(sources, pool.source_changed) as failures:
            while not failures:
                with suppress(SourceChanged):
                    self._sweep_once()
                pool.source_changed.wait()
                pool.source_changed.clear()
                pool.forget_parsers()
                self.jobs.call_in_others(pool.forget_parsers)
        raise failures[0]

    def _sweep_once(self) -> None:
        stderr = Terminal(stderr=True)
        try:
            parsers = self.session.parsers(self.specs)
            for spec, parser in zip(self.specs, parsers, strict=True):
                if causes := self.known.get(spec):
                    _show_rechecks(stderr, parser, list(recheck(causes, parser, self.ignored)))
            self.sweep(parsers)
        except StreamcheckError as error:
            print_error(str(error))
        stderr.paragraph("watching the parser's source for changes (Ctrl-C to stop)", "dim")


@contextmanager
def _watching(sources: Sequence[str], changed: threading.Event) -> Iterator[list[Exception]]:
    """Set the event at each edit. If watching fails, add the error to the list and set it too."""
    stop, failures = threading.Event(), list[Exception]()
    edits = watch_python_source(sources, stop)
    next(edits)

    def pass_edits_on() -> None:
        try:
            for _ in edits:
                changed.set()
        except Exception as error:
            failures.append(error)
            changed.set()

    thread = threading.Thread(target=pass_edits_on, daemon=True)
    thread.start()
    try:
        yield failures
    finally:
        stop.set()
        thread.join()


def _show_rechecks(out: Terminal, parser: ParserUnderTest, rechecks: Sequence[Recheck]) -> None:
    fixed_count = 0
    out.line()
    for cause, still_failing, new in rechecks:
        title = title_of(still_failing or cause.faults[0][1])
        if still_failing:
            label = Text("still there  ", "red")
        elif new:
            label, title = Text("changed      ", "yellow"), f"{title}: now {' at '.join(new)}"
        else:
            label, fixed_count = Text("fixed        ", "green"), fixed_count + 1
        out.paragraph(title, prefix=label)
    known = count(len(rechecks), "known fault")
    out.paragraph(f"{parser.name}: {fixed_count} of {known} fixed. Sweeping again…", "bold")
