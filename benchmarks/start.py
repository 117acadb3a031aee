"""`replay` of the sample against its libraries' import: `uv run python -m benchmarks.start`."""

import os
import subprocess
import sys
from statistics import median
from time import perf_counter

ROUNDS = 21


def measure() -> dict[str, float]:
    """Both are timed as whole processes, in turns."""
    ratios = [
        _seconds("-m", "streamcheck", "replay") / _seconds("-c", "import typer, rich.table")
        for _ in range(ROUNDS)
    ]
    return {"replay of the sample, against importing typer and rich": median(ratios)}


def _seconds(*arguments: str) -> float:
    cached = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # As after an install.
    started = perf_counter()
    subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, env=cached, check=True)
    return perf_counter() - started


if __name__ == "__main__":
    for what, ratio in measure().items():
        print(f"{what}: {ratio:.2f} (target 2)")
