"""Applies a schedule to a generation."""

import sys
from collections.abc import Sequence

from msgspec.structs import replace

from streamcheck.model.generation import Generation
from streamcheck.model.recovered import RecoveredTokens
from streamcheck.model.request import Request
from streamcheck.model.schedule import UNCHANGED, Schedule
from streamcheck.model.steps import Steps
from streamcheck.steps import vllm


def simulate(
    generation: Generation,
    schedule: Schedule,
    request: Request,
    *,
    skip_special_tokens: bool,
    choice: int = 0,
    chunks: Sequence[int] = range(1, sys.maxsize),
) -> Steps:
    """Return the steps in which an engine would hand these tokens to its parser.

    The schedule's token limit and stop strings replace the request's, and may end the reply
    early. `skip_special_tokens` is passed separately, because parsers override the request's.
    `chunks` supplies the chunk number of each step.
    """
    request = schedule.applied_to(request)
    if schedule.stop is not None and isinstance(generation.stop_reason, str):
        generation = replace(generation, stop_reason=None)  # That stop string is gone.
    truncated = _truncate(generation, schedule, request)
    token_ends = schedule.step_ends(len(truncated.token_ids), choice)
    if truncated is not generation:
        # The finish now comes with the last token, even if the server sent it in a later chunk.
        del token_ends[token_ends.index(token_ends[-1]) + 1 :]
    return vllm.make_steps(
        truncated, request, token_ends, chunks[: len(token_ends)], skip_special_tokens
    )


def simulate_choices(
    tokens: RecoveredTokens,
    request: Request,
    what_if: Schedule = UNCHANGED,
    *,
    skip_special_tokens: bool,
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
        steps[choice] = simulate(
            generation,
            what_if if has_own_sizes else replace(what_if, sizes=recorded.sizes),
            request,
            skip_special_tokens=skip_special_tokens,
            choice=choice,
            chunks=chunks,
        )
    return steps


def _truncate(generation: Generation, schedule: Schedule, request: Request) -> Generation:
    """End the generation at the schedule's token limit or stop string, if it reaches either."""
    length, limit = len(generation.token_ids), schedule.max_tokens
    if limit and (limit < length or (limit == length and not generation.finish_reason)):
        generation = generation.truncated(limit, "length")
    if schedule.stop:
        skip_special_tokens = not request.is_set("skip_special_tokens", False)
        text = vllm.detokenize(generation, request, skip_special_tokens)
        if stop := vllm.find_stop_string(text, request, generation.stop_reason):
            generation = generation.truncated(stop.token_count, "stop", stop.text)
    return generation
