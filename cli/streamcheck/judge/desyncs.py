"""Finds the steps that are hard on a parser: they are the usual cause of a leak or a loss."""

from collections.abc import Sequence
from typing import NamedTuple

from streamcheck.judge.generation import Generation
from streamcheck.judge.truth import Role, Span


class Desync(NamedTuple):
    marker: Span
    step: int
    chunk: int
    lags: bool
    """The marker's text comes in a later step than its ID. Otherwise its step holds other text."""
    start: int
    end: int
    """The generated text that passes through the parser meanwhile."""


def find_desyncs(generation: Generation, spans: Sequence[Span]) -> list[Desync]:
    desyncs = []
    for span in spans:
        if span.role is not Role.MARKER or span.end > generation.end:
            continue
        step = generation.step_spelling(span.end - 1)
        start = min(generation.released[step - 1] if step else 0, span.start)
        end = max(generation.released[generation.step_releasing(span.end - 1)], span.end)
        lags = generation.released[step] < span.end
        beside = (
            generation.text[start : span.start]
            + generation.text[span.end : min(end, generation.end)]
        )
        if lags or (beside.strip() and len(generation.ids[step]) > 1):
            desyncs.append(Desync(span, step, generation.chunks[step], lags, start, end))
    return desyncs
