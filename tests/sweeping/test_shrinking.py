"""Each pass of the shrinker has a fault whose simplest schedule only that pass can reach."""

from itertools import accumulate, pairwise

import pytest

import streamcheck
from streamcheck.sweeping import shrinking
from streamcheck.sweeping.schedules import ScheduleSpace, complexity

SPACE = ScheduleSpace(streamcheck.load("scenario:qwen3/call").generation, "")
EVERY_TOKEN = SPACE.boundaries


def shared_steps(schedule):
    """Return the range of token counts of each step that has several tokens."""
    return [(a, b) for a, b in pairwise([0, *accumulate(schedule.sizes)]) if b - a > 1]


def are_together(schedule, position):
    """Say whether the token at this position shares a step with the next."""
    return position not in accumulate(schedule.sizes)


def without(*ends):
    return [end for end in EVERY_TOKEN if end not in ends]


CASES = {
    # The parser fails on one long step, and also on a short step somewhere else.
    shrinking.keep_one_shared_step: (
        SPACE.with_ends(without(*range(11, 20))),
        lambda schedule: shared_steps(schedule) in ([(10, 20)], [(3, 7)]),
        SPACE.with_ends(without(4, 5, 6)),
    ),
    # It fails only if two separate pairs of tokens each share a step.
    shrinking.split_a_step: (
        SPACE.with_ends([]),
        lambda schedule: are_together(schedule, 4) and are_together(schedule, 20),
        SPACE.with_ends(without(4, 20)),
    ),
    shrinking.hold_back_less: (
        SPACE.with_ends(EVERY_TOKEN, hold_back=30),
        lambda schedule: schedule.hold_back >= 4,
        SPACE.with_ends(EVERY_TOKEN, hold_back=4),
    ),
    shrinking.truncate_sooner: (
        SPACE.with_ends(EVERY_TOKEN, hold_back=2, max_tokens=20),
        lambda schedule: schedule.hold_back == 2 and (schedule.max_tokens or 0) >= 3,
        SPACE.with_ends(EVERY_TOKEN, hold_back=2, max_tokens=3),
    ),
}


@pytest.mark.parametrize("needed", shrinking.PASSES, ids=lambda each: each.__name__)
def test_the_simplest_schedule_is_found_with_the_pass_and_not_without_it(needed, monkeypatch):
    start, fails, simplest = CASES[needed]

    def shrunk():
        return shrinking.shrink(start, SPACE, lambda schedules: list(filter(fails, schedules)))

    assert fails(start)
    assert shrunk() == simplest
    monkeypatch.setattr(shrinking, "PASSES", [p for p in shrinking.PASSES if p is not needed])
    assert complexity(shrunk()) > complexity(simplest)


def test_every_pass_has_a_case():
    assert set(CASES) == set(shrinking.PASSES)


def test_a_token_limit_weighs_most_then_shared_steps_then_the_hold_back():
    simplest_first = [
        SPACE.token_by_token,
        SPACE.with_ends(EVERY_TOKEN, hold_back=1),
        SPACE.with_ends(EVERY_TOKEN, hold_back=40),
        SPACE.with_ends(without(9)),
        SPACE.with_ends(without(5)),
        SPACE.with_ends(without(5, 6)),
        SPACE.with_ends(EVERY_TOKEN, max_tokens=2),
        SPACE.with_ends(EVERY_TOKEN, max_tokens=3),
    ]
    ranks = [complexity(schedule) for schedule in simplest_first]
    assert ranks == sorted(set(ranks))
