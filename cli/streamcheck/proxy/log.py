"""The proxy's lines. A thread prints them, so that a pipe that nobody reads holds up no stream."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rich.text import Text

from streamcheck.model.wording import visible
from streamcheck.proxy.verdicts import Verdict
from streamcheck.views.console import Terminal
from streamcheck.views.json_lines import show_json


class Log:
    def __init__(self, *, as_json: bool) -> None:
        self._as_json = as_json
        self._out, self._aside = Terminal(), Terminal(stderr=True)
        self._printer = ThreadPoolExecutor(1)

    def tell(self, words: str) -> None:
        self._printer.submit(self._aside.put, Text(visible(words)))

    def show(self, verdict: Verdict, kept: bool) -> None:
        name = Text(Path(verdict.source).name, "bold") if kept else Text("not kept", "dim")
        line = Text.assemble(name, "  ", verdict.words)
        if not self._as_json:
            self._printer.submit(self._out.put, line)
        elif kept and verdict.report:
            self._printer.submit(show_json, self._out, verdict.report)
        else:
            self._printer.submit(self._aside.put, line)

    def close(self) -> None:
        self._printer.shutdown()
