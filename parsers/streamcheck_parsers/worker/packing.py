"""Turns steps and deltas into plain tuples for the pipe, and back.

Pickling a named tuple takes a Python call on each side, and a sweep sends tens of thousands. A
plain tuple is pickled entirely in C.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from streamcheck_parsers.boundary import CallDelta, Delta, ParserContext, ParserRun, Step, Token

Batch = tuple[Mapping[str, Any], Sequence[Sequence[Step]]]
"""A request, and the step lists to run with it."""
Packed = list[Any]

_new_step = partial(tuple.__new__, Step)
_new_token = partial(tuple.__new__, Token)
_new_delta = partial(tuple.__new__, Delta)
_new_call = partial(tuple.__new__, CallDelta)


def pack_batches(context: ParserContext, batches: Sequence[Batch]) -> Packed:
    plain = [
        (request, [list(map(tuple, s)) for s in step_lists]) for request, step_lists in batches
    ]
    return [replace(context, vocabulary=()), list(map(tuple, context.vocabulary)), plain]


def unpack_batches(packed: Packed) -> Iterator[tuple[ParserContext, list[list[Step]]]]:
    """Yield each batch's step lists, with the context that has its request."""
    context, tokens, batches = packed
    vocabulary = list(map(_new_token, tokens))
    for request, step_lists in batches:
        own = replace(context, request=request, vocabulary=vocabulary)
        yield own, [list(map(_new_step, each)) for each in step_lists]


def pack_run(run: ParserRun) -> Packed:
    deltas = [
        (reasoning, content, [*map(tuple, calls)] if calls else ())
        for reasoning, content, calls in run.deltas
    ]
    return [deltas, run.finish_reason, run.crash, run.trace, run.seconds]


def unpack_run(packed: Packed) -> ParserRun:
    plain, *others = packed
    deltas = [
        _new_delta((each[0], each[1], tuple(map(_new_call, each[2]))) if each[2] else each)
        for each in plain
    ]
    return ParserRun(deltas, *others)
