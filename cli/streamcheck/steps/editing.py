"""Merges and splits single steps of a schedule, for the debugger."""

import sys
from collections.abc import Mapping, Sequence
from itertools import accumulate

from msgspec.structs import replace

from streamcheck.errors import StreamcheckError
from streamcheck.model.schedule import Schedule, StepEdit

IdsByChunk = Mapping[int, Sequence[int]]
"""The token IDs of each step of one choice, by the step's chunk."""


def merge_with_next(schedule: Schedule, steps: IdsByChunk, chunk: int, choice: int) -> Schedule:
    """Return the schedule in which this chunk's step is joined to the step after it."""
    end = tokens_before(steps, chunk + 1)
    if not steps.get(chunk) or end == sum(map(len, steps.values())):
        raise StreamcheckError("there are not two steps to merge here")
    return replace(schedule, edits=(*schedule.edits, StepEdit(choice, end, ends_step=False)))


def split_first_token(schedule: Schedule, steps: IdsByChunk, chunk: int, choice: int) -> Schedule:
    """Return the schedule in which the first token of this chunk's step is a step of its own."""
    if len(steps.get(chunk, ())) < 2:
        raise StreamcheckError("only a step of several tokens can be split")
    edit = StepEdit(choice, tokens_before(steps, chunk) + 1, ends_step=True)
    return replace(schedule, edits=(*schedule.edits, edit))


def tokens_before(steps: IdsByChunk, chunk: int) -> int:
    return sum(len(ids) for number, ids in steps.items() if number < chunk)


def chunk_of_token(steps: IdsByChunk, position: int) -> int:
    """Return the chunk that has this token or, past the last token, a very large number."""
    ends = zip(steps, accumulate(map(len, steps.values())), strict=True)
    return next((chunk for chunk, end in ends if end > position), sys.maxsize)
