"""Shrinks a schedule that shows a fault, by named passes, until none finds a simpler one."""

from collections.abc import Callable, Iterator
from itertools import islice, pairwise

from streamcheck.sweeping.schedules import Schedule, Space

_BATCH = 32
_WIDEST_WINDOW = 4


def shrink(
    schedule: Schedule, space: Space, failing: Callable[[list[Schedule]], list[Schedule]]
) -> Schedule:
    """`failing` returns those of the schedules that show the very same fault."""
    while True:
        for simplify in (_one_merged_step, _split_a_step, _hold_less, _cut_sooner):
            simpler = (
                s for s in simplify(schedule, space) if s.complexity() < schedule.complexity()
            )
            found: list[Schedule] = []
            while not found and (batch := list(islice(simpler, _BATCH))):
                found = failing(batch)
            if found:
                schedule = min(found, key=Schedule.complexity)
                break
        else:
            return schedule


def _with_ends(schedule: Schedule, space: Space, ends: Iterator[int] | list[int]) -> Schedule:
    return space.ending_at(ends, schedule.hold_back, schedule.ends[-1] if schedule.cut else None)


def _one_merged_step(schedule: Schedule, space: Space) -> Iterator[Schedule]:
    """Try token by token, then each short run in one step, then each present step alone."""
    places = space.places
    yield _with_ends(schedule, space, places)
    for joints in range(1, _WIDEST_WINDOW):
        for at in reversed(range(1, len(places) - joints)):
            yield _with_ends(schedule, space, places[:at] + places[at + joints :])
    for start, end in pairwise(schedule.ends):
        yield _with_ends(schedule, space, [at for at in places if not start < at < end])


def _split_a_step(schedule: Schedule, space: Space) -> Iterator[Schedule]:
    for start, end in pairwise(schedule.ends):
        yield _with_ends(
            schedule, space, [*schedule.ends, *(at for at in space.places if start < at < end)]
        )
    for at in space.places:
        yield _with_ends(schedule, space, [*schedule.ends, at])


def _hold_less(schedule: Schedule, _: Space) -> Iterator[Schedule]:
    return (schedule._replace(hold_back=held) for held in range(schedule.hold_back))


def _cut_sooner(schedule: Schedule, space: Space) -> Iterator[Schedule]:
    for end in space.places if schedule.cut else ():
        if end < schedule.ends[-1]:
            yield space.ending_at(schedule.ends, schedule.hold_back, end)
