"""Shrinks a schedule that shows a fault to the simplest schedule that still shows it.

Each pass proposes simpler schedules of one kind. When one of them still fails, it becomes the
current schedule and the passes start again. Shrinking ends when no pass finds one. It always ends,
because every accepted schedule is strictly simpler by `complexity`.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, islice, pairwise

from streamcheck.model.schedule import Schedule
from streamcheck.sweeping.schedules import ScheduleSpace, complexity

_BATCH_SIZE = 32
_LARGEST_SHORT_STEP = 4


def shrink(
    schedule: Schedule,
    space: ScheduleSpace,
    still_failing: Callable[[list[Schedule]], list[Schedule]],
) -> Schedule:
    """`still_failing` gets a batch of schedules, and returns those that show the same fault."""
    while True:
        current = complexity(schedule)
        for propose in PASSES:
            simpler = (each for each in propose(schedule, space) if complexity(each) < current)
            found: list[Schedule] = []
            while not found and (batch := list(islice(simpler, _BATCH_SIZE))):
                found = still_failing(batch)
            if found:
                schedule = min(found, key=complexity)
                break
        else:
            return schedule


def keep_one_shared_step(schedule: Schedule, space: ScheduleSpace) -> Iterator[Schedule]:
    """Go token by token, except for one step: none, a short one anywhere, or a current one."""
    boundaries = space.boundaries
    yield _with_ends(schedule, space, boundaries)
    for removed in range(1, _LARGEST_SHORT_STEP):
        for at in reversed(range(len(boundaries) - removed)):
            yield _with_ends(schedule, space, boundaries[:at] + boundaries[at + removed :])
    for start, end in pairwise([0, *_ends(schedule)]):
        yield _with_ends(schedule, space, [at for at in boundaries if not start < at < end])


def split_a_step(schedule: Schedule, space: ScheduleSpace) -> Iterator[Schedule]:
    """Split one step into single tokens, or else in two."""
    ends = _ends(schedule)
    for start, end in pairwise([0, *ends]):
        inside = [at for at in space.boundaries if start < at < end]
        yield _with_ends(schedule, space, ends + inside)
    for at in space.boundaries:
        yield _with_ends(schedule, space, [*ends, at])


def hold_back_less(schedule: Schedule, space: ScheduleSpace) -> Iterator[Schedule]:
    return (space.with_hold_back(schedule, fewer) for fewer in range(schedule.hold_back))


def truncate_sooner(schedule: Schedule, space: ScheduleSpace) -> Iterator[Schedule]:
    for limit in space.boundaries:
        if schedule.max_tokens and limit < schedule.max_tokens:
            yield space.with_ends(_ends(schedule), schedule.hold_back, limit)


PASSES = (keep_one_shared_step, split_a_step, hold_back_less, truncate_sooner)


def _ends(schedule: Schedule) -> list[int]:
    return list(accumulate(schedule.sizes or ()))


def _with_ends(schedule: Schedule, space: ScheduleSpace, ends: Iterable[int]) -> Schedule:
    return space.with_ends(ends, schedule.hold_back, schedule.max_tokens)
