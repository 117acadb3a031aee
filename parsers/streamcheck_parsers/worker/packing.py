"""Turns steps and deltas into plain tuples for the pipe, and back.

Pickling a named tuple takes a Python call on each side, and a sweep sends tens of thousands. A
plain tuple is pickled entirely in C.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, count
from typing import Any

from streamcheck_parsers.boundary import (
    CallDelta,
    Delta,
    JoinedSteps,
    ParserContext,
    ParserRun,
    Step,
    Token,
)

Batch = tuple[Mapping[str, Any], Sequence[JoinedSteps]]
"""A request, and the step lists to run with it."""
Packed = list[Any]

_new_token = partial(tuple.__new__, Token)
_new_delta = partial(tuple.__new__, Delta)
_new_call = partial(tuple.__new__, CallDelta)


def pack_batches(context: ParserContext, batches: Sequence[Batch]) -> Packed:
    plain = [(request, list(map(tuple, step_lists))) for request, step_lists in batches]
    return [replace(context, vocabulary=()), list(map(tuple, context.vocabulary)), plain]


def unpack_batches(packed: Packed) -> Iterator[tuple[ParserContext, list[list[Step]]]]:
    """Yield each batch's step lists, with the context that has its request."""
    context, tokens, batches = packed
    vocabulary = list(map(_new_token, tokens))
    for request, step_lists in batches:
        own = replace(context, request=request, vocabulary=vocabulary)
        yield own, [JoinedSteps(*each).split() for each in step_lists]


def pack_runs(runs: Sequence[ParserRun]) -> Packed:
    """Most deltas recur from one schedule to the next, so each is sent once, and numbered."""
    numbers = dict(zip(dict.fromkeys(chain.from_iterable(r.deltas for r in runs)), count()))
    deltas = [(reasoning, content, [*map(tuple, calls)]) for reasoning, content, calls in numbers]
    plain = [vars(run) | {"deltas": list(map(numbers.__getitem__, run.deltas))} for run in runs]
    return [deltas, plain]


def unpack_runs(packed: Packed) -> list[ParserRun]:
    plain_deltas, runs = packed
    deltas = [
        _new_delta((reasoning, content, tuple(map(_new_call, calls))))
        for reasoning, content, calls in plain_deltas
    ]
    return [
        ParserRun(**run | {"deltas": list(map(deltas.__getitem__, run["deltas"]))}) for run in runs
    ]
