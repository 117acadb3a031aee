"""A small install of vLLM against a full one: its disk, and a `replay` through it."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from time import perf_counter

from benchmarks.figures import Figure, paired
from streamcheck.engines.cache import Install
from streamcheck.engines.installing import ensure_installed

RELEASE = "0.35.0"
ROUNDS = 7


def measure() -> Iterator[Figure]:
    small, full = Install("vllm", RELEASE, is_small=True), Install("vllm", RELEASE)
    through_small, through_full = (_replay(ensure_installed(i, nullcontext)) for i in (small, full))
    through_small()  # The first import writes the bytecode, which takes disk too.
    through_full()
    detail = f"the full install has {full.size() / 1e6:,.0f}"
    yield Figure("a small install of vLLM, in MB", small.size() / 1e6, 700, detail)
    what = "replay of the sample through it ÷ through the full install"
    yield paired(what, through_small, through_full, 0.4, ROUNDS)


def _replay(python: str) -> Callable[[], float]:
    spec = f"vllm@{python}:qwen3+hermes"
    command = [sys.executable, "-m", "streamcheck", "replay", "stop-leak", "-p", spec]
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}

    def timed() -> float:
        started = perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, env=variables, check=True)
        assert "no faults found" in done.stdout
        assert "leaves out" not in done.stderr
        return perf_counter() - started

    return timed
