"""Prints the proxy's output from a thread, so that a full pipe never blocks a stream."""

import dataclasses
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from rich.text import Text

from streamcheck.model.wording import visible
from streamcheck.proxy.checker_process import CheckOutcome
from streamcheck.views.console import Terminal, print_error
from streamcheck.views.json_lines import show_json


class Log:
    def __init__(self, *, as_json: bool) -> None:
        self.has_lost_output = False
        """Standard output could not be written, because its disk is full for example."""
        self._as_json = as_json
        self._stdout, self._stderr = Terminal(), Terminal(stderr=True)
        self._printer = ThreadPoolExecutor(max_workers=1)

    def notify(self, message: str) -> None:
        self._printer.submit(self._stderr.put, Text(visible(message)))

    def show_outcome(self, outcome: CheckOutcome, kept_at: Path | None) -> None:
        """Print one line about a recording. With `--format json`, standard output is only JSON."""
        name = Text(kept_at.name, "bold") if kept_at else Text("not kept", "dim")
        line = Text.assemble(name, "  ", outcome.summary)
        if not self._as_json:
            self._printer.submit(self._to_stdout, partial(self._stdout.put, line))
        elif kept_at and outcome.report:
            report = dataclasses.replace(outcome.report, source=str(kept_at))
            self._printer.submit(self._to_stdout, partial(show_json, self._stdout, report))
        else:
            self._printer.submit(self._stderr.put, line)

    def close(self) -> None:
        self._printer.shutdown()

    def _to_stdout(self, write: Callable[[], None]) -> None:
        try:
            write()
        except OSError as error:
            self.has_lost_output = True
            self._stdout.on_broken_pipe()
            print_error(f"cannot write the output: {error.strerror}. The recording goes on")
