"""Measures the figures of docs/benchmarks.md, and exits with 1 if one misses its target."""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import (
    capture,
    commands,
    jobs,
    learning,
    memory,
    mutation,
    pastes,
    proxy,
    reference,
    small_installs,
    soak,
    sweep,
    tokenizer,
    traffic,
    tui,
    watch,
    worst,
)
from benchmarks.figures import Figure, show


def main() -> None:
    command = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    command.add_argument("names", nargs="*", help="Default: all.")
    command.add_argument("--engine", default="vllm@0.35.0", help="A release, or vllm@VENV.")
    command.add_argument("--requests", type=int, default=soak.REQUESTS, help="The soak's size.")
    command.add_argument("--templates", nargs="*", type=Path, default=[], help="More to learn.")
    given = command.parse_args()
    # A child's peak memory starts at this process's size, so those that measure it come first.
    measures: dict[str, Callable[[], Iterator[Figure]]] = {
        "commands": commands.measure,
        "tokenizer": tokenizer.measure,
        "memory": memory.measure,
        "traffic": traffic.measure,
        "check-jobs": jobs.measure_check,
        "capture": capture.measure,
        "proxy": proxy.measure,
        "soak": partial(soak.measure, given.requests),
        "tui": tui.measure,
        "sweep": partial(sweep.measure, given.engine),
        "sweep-jobs": partial(jobs.measure_sweep, given.engine),
        "watch": partial(watch.measure, given.engine),
        "mutation": partial(mutation.measure, given.engine),
        "small-installs": small_installs.measure,
        "reference": partial(reference.measure, given.engine),
        "pastes": pastes.measure,
        "learning": partial(learning.measure, given.templates),
        "worst": worst.measure,
    }
    if not set(given.names) <= measures.keys():
        command.error(f"choose from {', '.join(measures)}")
    sys.exit(not show(figure for name in given.names or measures for figure in measures[name]()))


if __name__ == "__main__":
    main()
