"""A sweep against the time inside its parser."""

from collections.abc import Iterator
from statistics import median
from time import perf_counter

import streamcheck
from benchmarks.figures import Figure, against
from streamcheck.analysis.session import Session
from streamcheck.sweeping.search import sweep_input

ROUNDS = 15


def measure(engine: str) -> Iterator[Figure]:
    stream = streamcheck.load("scenario:qwen3/call")
    with Session() as session:
        [parser] = session.parsers([f"{engine}:qwen3+hermes"])
        # The engine's start-up only ends with its first use.
        sweep_input(stream, parser, session.families, budget=0)
        times = []
        for _ in range(ROUNDS):
            started = perf_counter()
            sweep = sweep_input(stream, parser, session.families)
            times.append((perf_counter() - started, sweep.parser_seconds))
    whole, inside = (median(each) for each in zip(*times, strict=True))
    yield against("a sweep ÷ the time inside vLLM's parser", whole, inside, 1.5)
