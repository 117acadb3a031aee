"""A sweep against the time inside its parser."""

from collections.abc import Iterator
from statistics import median
from time import perf_counter

import streamcheck
from benchmarks.figures import Figure, against
from streamcheck.engines.pool import Pool
from streamcheck.sweeping.search import sweep_stream

ROUNDS = 5


def measure(engine: str) -> Iterator[Figure]:
    stream = streamcheck.load("scenario:qwen3/call")
    with Pool() as pool:
        [candidate] = pool.candidates([f"{engine}:qwen3+hermes"])
        sweep_stream(stream, candidate, budget=0)  # The engine's start-up ends with its first use.
        times = []
        for _ in range(ROUNDS):
            started = perf_counter()
            sweep = sweep_stream(stream, candidate)
            times.append((perf_counter() - started, sum(b.parser_seconds for b in sweep.benches)))
    whole, inside = (median(each) for each in zip(*times, strict=True))
    yield against("a sweep, to the time inside vLLM's parser", whole, inside, 3)
