"""Applies a schedule to a generation."""

import sys
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from streamcheck.model.generation import Generation
from streamcheck.model.recovered import RecoveredTokens
from streamcheck.model.request import Request
from streamcheck.model.schedule import UNCHANGED, Schedule
from streamcheck.model.steps import Steps
from streamcheck.steps.step_model import StepModel
from streamcheck.steps.text import detokenize, divide, find_stop_string, without_steps
from streamcheck_parsers.boundary import Detokenizer

KEEPS_SPECIAL_TOKENS = Detokenizer(skips_special_tokens=False)
_NUMBERED_FROM_1 = range(1, sys.maxsize)


def simulate(
    generation: Generation,
    schedule: Schedule,
    request: Request,
    model: StepModel,
    detokenizer: Detokenizer = KEEPS_SPECIAL_TOKENS,
    *,
    choice: int = 0,
    chunks: Sequence[int] = _NUMBERED_FROM_1,
) -> Steps:
    """Return the steps in which the engine of `model` would hand these tokens to its parser.

    The schedule's token limit and stop strings replace the request's, and may end the reply
    early. The detokenizer is passed separately, because parsers override the request's settings
    for it. `chunks` supplies the chunk number of each of the schedule's steps.
    """
    simulator = Simulator(generation, schedule, request, model, detokenizer)
    return simulator.steps(schedule, choice, chunks)


class Simulator:
    """Does the work of `simulate` for schedules that differ only in the sizes of their steps.

    A sweep has many of those. The stop strings and the token limit are those of the schedule that
    it is made with, and are applied once.
    """

    def __init__(
        self,
        generation: Generation,
        schedule: Schedule,
        request: Request,
        model: StepModel,
        detokenizer: Detokenizer,
    ) -> None:
        request = schedule.applied_to(request)
        if schedule.stop is not None and isinstance(generation.stop_reason, str):
            generation = replace(generation, stop_reason=None)  # That stop string is gone.
        truncated = _truncate(generation, schedule, request, detokenizer)
        self._model = model
        self._is_truncated = truncated is not generation
        self._delayed = model.delayed_ends(truncated, request)
        self._reply = without_steps(truncated, request, model, detokenizer)

    def steps(
        self, schedule: Schedule, choice: int = 0, chunks: Sequence[int] = _NUMBERED_FROM_1
    ) -> Steps:
        token_ends = schedule.step_ends(len(self._reply.generation.token_ids), choice)
        if self._is_truncated:
            # The finish now comes with the last token, even if the server sent it in a later chunk.
            del token_ends[token_ends.index(token_ends[-1]) + 1 :]
        chunks = chunks[: len(token_ends)]
        if self._delayed:
            planned = token_ends
            token_ends = list(_after_delays(planned, self._delayed, schedule))
            # A step takes the chunk of its last token, so that all engines' steps share their rows.
            chunks = [chunks[bisect_left(planned, end)] for end in token_ends]
        return divide(self._reply, token_ends, chunks, self._model)


def simulate_choices(
    tokens: RecoveredTokens,
    request: Request,
    model: StepModel,
    detokenizer: Detokenizer = KEEPS_SPECIAL_TOKENS,
    what_if: Schedule = UNCHANGED,
) -> dict[int, Steps]:
    """Return each choice's steps as they were recorded, with whatever `what_if` changes.

    If the step sizes change, the chunks are numbered again, and the choices take turns.
    """
    first_chunk = min((recovered.chunks[0] for recovered in tokens.choices.values()), default=1)
    steps = {}
    for turn, (choice, (generation, recorded, chunks)) in enumerate(tokens.choices.items()):
        if what_if.changes_step_sizes:
            chunks = range(first_chunk + turn, sys.maxsize, len(tokens.choices))
        has_own_sizes = what_if.interval or what_if.sizes is not None
        schedule = what_if if has_own_sizes else replace(what_if, sizes=recorded.sizes)
        steps[choice] = simulate(
            generation, schedule, request, model, detokenizer, choice=choice, chunks=chunks
        )
    return steps


def _after_delays(
    token_ends: Sequence[int], delayed: Collection[int], schedule: Schedule
) -> Iterator[int]:
    """Yield the step ends that remain if no step but the last may end at a delayed count."""
    last = token_ends[-1]
    if schedule.interval and not schedule.edits:
        # The interval counts from the last step that was sent, so a delay shifts all later steps.
        due = 1
        for end in range(1, last):
            if end >= due and end not in delayed:
                yield end
                due = end + schedule.interval
    else:
        yield from (end for end in token_ends[:-1] if end not in delayed)
    yield last


def _truncate(
    generation: Generation, schedule: Schedule, request: Request, detokenizer: Detokenizer
) -> Generation:
    """End the generation at the schedule's token limit or stop string, if it reaches either."""
    length, limit = len(generation.token_ids), schedule.max_tokens
    if limit and (limit < length or (limit == length and not generation.finish_reason)):
        generation = generation.truncated(limit, "length")
    if schedule.stop:
        text = detokenize(generation, request, detokenizer)
        if stop := find_stop_string(text, request, generation.stop_reason):
            generation = generation.truncated(stop.token_count, "stop", stop.text)
    return generation
