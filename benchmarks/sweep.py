"""A sweep against the time inside its parser: `uv run python -m benchmarks.sweep SPEC [FILE]`."""

import argparse
from statistics import median
from time import perf_counter

import streamcheck
from streamcheck.engines.pool import Pool
from streamcheck.sweeping.search import sweep_stream

ROUNDS = 5


def main() -> None:
    command = argparse.ArgumentParser(description=__doc__)
    command.add_argument("spec")
    command.add_argument("file", nargs="?", default="scenario:qwen3/call")
    command.add_argument("--tokenizer")
    given = command.parse_args()
    stream = streamcheck.load(given.file, tokenizer=given.tokenizer)
    with Pool() as pool:
        [candidate] = pool.candidates([given.spec])
        sweep_stream(stream, candidate, budget=0)  # The engine's start-up ends with its first use.
        times = []
        for _ in range(ROUNDS):
            started = perf_counter()
            sweep = sweep_stream(stream, candidate)
            times.append((perf_counter() - started, sum(b.parser_seconds for b in sweep.benches)))
    whole, inside = (median(each) for each in zip(*times, strict=True))
    seconds = f"{whole:.2f} s against {inside:.2f} s"
    print(f"sweep: {whole / inside:.2f} times the parser's ({seconds}; target 3)")


if __name__ == "__main__":
    main()
