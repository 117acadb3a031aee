"""Turns steps and deltas into plain tuples for the pipe, and back.

Pickling a named tuple takes a Python call on each side, and a sweep sends tens of thousands. A
plain tuple is pickled entirely in C.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from streamcheck_parsers.boundary import CallDelta, Delta, ParserContext, ParserRun, Step, Token

Packed = list[Any]

_new_step = partial(tuple.__new__, Step)
_new_token = partial(tuple.__new__, Token)
_new_delta = partial(tuple.__new__, Delta)
_new_call = partial(tuple.__new__, CallDelta)


def pack_batch(context: ParserContext, step_lists: Sequence[Sequence[Step]]) -> Packed:
    tokens, steps = list(map(tuple, context.vocabulary)), [list(map(tuple, s)) for s in step_lists]
    return [replace(context, vocabulary=()), tokens, steps]


def unpack_batch(packed: Packed) -> tuple[ParserContext, list[list[Step]]]:
    context, tokens, step_lists = packed
    steps = [list(map(_new_step, each)) for each in step_lists]
    return replace(context, vocabulary=list(map(_new_token, tokens))), steps


def pack_run(run: ParserRun) -> Packed:
    deltas = [
        (reasoning, content, calls and tuple(map(tuple, calls)))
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
