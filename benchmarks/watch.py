"""From saving a parser to the verdict on its known faults, against a cold sweep."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter, sleep
from typing import IO

from benchmarks.figures import Figure, against

_EXAMPLE = Path(__file__).parents[1] / "examples" / "my_parser.py"
_SAVES = 7
_SECONDS_BETWEEN_SAVES = 0.5


class Watched:
    """A running `sweep --watch`. Each method returns the seconds until its message came."""

    def __init__(self, messages: IO[str], source: Path) -> None:
        self._messages, self._source = messages, source

    def finish_sweep(self) -> float:
        return self._wait_for("watching the parser's source")

    def save(self) -> float:
        with self._source.open("a") as file:
            file.write("# edited\n")
        return self._wait_for("known fault")

    def _wait_for(self, text: str) -> float:
        started = perf_counter()
        for line in self._messages:
            assert not line.startswith(("streamcheck:", "Traceback")), line
            if text in line:
                return perf_counter() - started
        raise AssertionError(f"the sweep ended before it said {text!r}")


@contextmanager
def watched(engine: str | None, *options: str) -> Iterator[Watched]:
    """Sweep the engine's qwen3+hermes, or else the example parser, with no FILE.

    For an engine the saved file is an empty plugin. That reloads all of the engine's parsers too.
    """
    with TemporaryDirectory() as folder:
        source = Path(folder, "edited.py")
        source.write_text("" if engine else _EXAMPLE.read_text())
        spec = f"{engine}:qwen3+hermes" if engine else f"{source}:MyParser"
        plugins = ["--plugin", str(source)] if engine else []
        with subprocess.Popen(
            [
                sys.executable,
                "-m",
                "streamcheck",
                "sweep",
                "--watch",
                "-p",
                spec,
                *plugins,
                *options,
            ],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""},
            encoding="utf-8",
        ) as process:
            assert process.stderr
            try:
                yield Watched(process.stderr, source)
            finally:
                process.send_signal(signal.SIGTERM)


def measure(engine: str) -> Iterator[Figure]:
    for name, used in (("vLLM's parser", engine), ("your own class", None)):
        with watched(used) as sweep:
            cold, times = sweep.finish_sweep(), []
            for _ in range(_SAVES):  # All but the first save interrupt a sweep.
                times.append(sweep.save())
                sleep(_SECONDS_BETWEEN_SAVES)
        yield against(
            f"from a save to the verdict ÷ a cold sweep, {name}", median(times), cold, 0.05
        )
