"""`capture` on a terminal against a bare httpx read."""

import json
import os
import pty
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import streamcheck
from benchmarks.figures import Figure, against
from benchmarks.paced_server import request, serving
from streamcheck.views.facts import chunk_count

CHUNKS = 100_000
RATE = 5000
_BARE = """
import httpx, json, sys
with httpx.stream("POST", sys.argv[1], json=json.load(open(sys.argv[2]))) as response:
    for _ in response.iter_bytes():
        pass
"""


def measure(chunks: int = CHUNKS) -> Iterator[Figure]:
    """Both are timed as whole processes, so capture's time includes its start and its verdict."""
    with serving() as url, TemporaryDirectory() as folder:
        asked, recording = Path(folder, "request.json"), Path(folder, "out.jsonl")
        asked.write_text(json.dumps(request(chunks, RATE)))
        bare, _ = _on_a_terminal("-c", _BARE, f"{url}/v1/chat/completions", asked)
        ours, shown = _on_a_terminal(
            "-m", "streamcheck", "capture", "--url", url, "--request", asked, "-o", recording
        )
        rows = len(re.findall(rb"\d+ +\d+\.\d\ds ", shown))
        recorded = chunk_count(streamcheck.load(recording))
    if not rows == recorded == chunks:
        raise AssertionError(f"of {chunks} chunks, {recorded} were recorded and {rows} shown")
    yield against("capture at 5,000 chunks a second ÷ a bare httpx read", ours, bare, 1.1)


def _on_a_terminal(*arguments: str | Path) -> tuple[float, bytes]:
    screen, terminal = pty.openpty()
    shown = []
    started = perf_counter()
    variables = os.environ | {"TERM": "xterm-256color", "COLUMNS": "100"}
    with subprocess.Popen([sys.executable, *arguments], stdout=terminal, env=variables) as process:
        os.close(terminal)
        with suppress(OSError):  # How Linux says that the other end has closed.
            while data := os.read(screen, 1 << 16):
                shown.append(data)
    seconds = perf_counter() - started
    os.close(screen)
    if process.returncode:
        raise AssertionError(f"{arguments} exited with {process.returncode}")
    return seconds, b"".join(shown)
