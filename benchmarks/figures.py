"""What every benchmark reports, and how it times a whole process."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryFile
from time import perf_counter
from typing import NamedTuple


class Figure(NamedTuple):
    what: str
    value: float
    target: float
    """The value must not exceed this."""
    detail: str = ""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def against(what: str, ours: float, theirs: float, target: float) -> Figure:
    return Figure(what, ours / theirs, target, f"{ours:.3g} s against {theirs:.3g} s")


def show(figures: Iterable[Figure]) -> bool:
    """Print each as it is measured, and say whether all were met."""
    met = True
    for what, value, target, detail in figures:
        verdict = "met" if value <= target else "MISSED"
        print(f"{value:7.2f}  target {target:<4g} {verdict:6}  {what}  {detail}", flush=True)
        met &= value <= target
    return met


def python(*arguments: str | Path, exit_code: int = 0) -> Cost:
    """Run Python, and raise unless it ends quietly with this code. A crash must not be timed."""
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # An installed package has bytecode.
    command = [sys.executable, *arguments]
    with TemporaryFile() as errors:
        started = perf_counter()
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors, env=variables)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = perf_counter() - started
        child.returncode = os.waitstatus_to_exitcode(status)
        errors.seek(0)
        complaint = errors.read().decode(errors="replace")
    if child.returncode != exit_code or complaint:
        raise AssertionError(f"{arguments} exited with {child.returncode}: {complaint}")
    return Cost(seconds, usage.ru_maxrss / 1000)


def timed(*arguments: str | Path, exit_code: int = 0) -> Callable[[], float]:
    return lambda: python(*arguments, exit_code=exit_code).seconds


def paired(
    what: str,
    ours: Callable[[], float],
    theirs: Callable[[], float],
    target: float,
    rounds: int = 9,
) -> Figure:
    """A shared machine's speed drifts, so the two take turns, and the median pair counts."""
    figures = sorted(against(what, ours(), theirs(), target) for _ in range(rounds))
    return figures[rounds // 2]
