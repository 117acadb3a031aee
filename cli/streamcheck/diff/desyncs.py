"""Finds the steps that are hard for a parser, which are the usual cause of a leak or a loss."""

from collections.abc import Sequence
from typing import NamedTuple

from streamcheck.diff.expected import Label, Span
from streamcheck.model.steps import Steps


class Desync(NamedTuple):
    """A marker whose text lags its token ID, or that shares a step with other text."""

    marker: Span
    step: int
    """The step that has the marker's last token ID."""
    chunk: int
    text_lags: bool
    start: int
    end: int
    """With `start`, the generated text that the parser gets from that step until it has the whole
    marker. A fault in this range is probably caused by the desync."""


def find_desyncs(steps: Steps, spans: Sequence[Span]) -> list[Desync]:
    desyncs = []
    text = steps.generation.text
    for span in spans:
        if span.label is not Label.MARKER or span.end > steps.reply_end:
            continue
        step = steps.step_with_token_at(span.end - 1)
        start = min(steps.parser_start(step), span.start)
        end = max(steps.parser_ends[steps.step_with_text_at(span.end - 1)], span.end)
        text_lags = steps.parser_ends[step] < span.end
        around = text[start : span.start] + text[span.end : min(end, steps.reply_end)]
        if text_lags or (around.strip() and steps.token_count(step) > 1):
            desyncs.append(Desync(span, step, steps.chunks[step], text_lags, start, end))
    return desyncs
