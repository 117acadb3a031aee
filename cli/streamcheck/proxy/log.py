"""Prints the proxy's output from a thread, so that a full pipe never blocks a stream."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rich.text import Text

from streamcheck.model.wording import visible
from streamcheck.proxy.checker_process import CheckOutcome
from streamcheck.views.console import Terminal
from streamcheck.views.json_lines import show_json


class Log:
    def __init__(self, *, as_json: bool) -> None:
        self._as_json = as_json
        self._stdout, self._stderr = Terminal(), Terminal(stderr=True)
        self._printer = ThreadPoolExecutor(max_workers=1)

    def notify(self, message: str) -> None:
        self._printer.submit(self._stderr.put, Text(visible(message)))

    def show_outcome(self, outcome: CheckOutcome, kept: bool) -> None:
        """Print one line about a recording. With `--format json`, standard output is only JSON."""
        name = Text(Path(outcome.path).name, "bold") if kept else Text("not kept", "dim")
        line = Text.assemble(name, "  ", outcome.summary)
        if not self._as_json:
            self._printer.submit(self._stdout.put, line)
        elif kept and outcome.report:
            self._printer.submit(show_json, self._stdout, outcome.report)
        else:
            self._printer.submit(self._stderr.put, line)

    def close(self) -> None:
        self._printer.shutdown()
