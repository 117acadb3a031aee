"""Groups the faults of a sweep by their cause, and ranks the causes.

Two faults have one cause if they first go wrong at the same place in the parser. `origins.py`
finds that place for each fault. It cannot be known for certain, so the groups err on the side of
being too small, and each fault keeps its own entry in the JSON and in a baseline.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from streamcheck.sweeping.faults import ORDINARY_FIRST, Fault
from streamcheck.sweeping.search import SweepResult


def number_causes(results: Sequence[SweepResult]) -> list[list[int]]:
    """Return the number of each fault's cause, for each result. The first to fix is number 1."""
    faults = [(result, fault) for result in results for fault in result.faults]
    leaders = list(range(len(faults)))

    def leader(index: int) -> int:
        while leaders[index] != index:
            index = leaders[index]
        return index

    first_with_key: dict[Hashable, int] = {}
    for index, (_, fault) in enumerate(faults):
        for key in _keys(fault):
            leaders[leader(index)] = leader(first_with_key.setdefault(key, index))
    groups: dict[int, list[tuple[int, ...]]] = defaultdict(list)
    for index, (result, fault) in enumerate(faults):
        groups[leader(index)].append(rarity(result, fault))
    ranked = sorted(groups, key=lambda each: (min(groups[each]), -len(groups[each])))
    numbers = (ranked.index(leader(index)) + 1 for index in range(len(faults)))
    return [[next(numbers) for _ in result.faults] for result in results]


def rarity(result: SweepResult, fault: Fault) -> tuple[int, ...]:
    """Return the key by which the faults that ordinary traffic meets sort first."""
    intended = fault.job.intended
    return (
        not result.reply_can_occur,
        bool(intended and intended.defect),
        ORDINARY_FIRST.index(fault.trigger),
        fault.server_setting is None,
        result.is_generated,
    )


def _keys(fault: Fault) -> Iterator[Hashable]:
    """Faults that share any of these keys have one cause."""
    origin, job = fault.origin, fault.job
    needs_schedule = fault.trigger in ("shared-step", "hold-back")
    if job.intended and not needs_schedule:
        # All that is left of a shrunk reply is needed for the fault.
        yield "reply", job.source, fault.trigger
    elif fault.trigger == "non-streaming":
        yield "reply", job, fault.trigger
    if fault.output.crash and origin.location:
        yield "line", origin.location, fault.output.crash.details.exception_type
    if fault.trigger == "non-streaming" and not job.intended:
        yield "symptom", fault.symptom, fault.trigger
    elif fault.trigger == "cut":
        yield "symptom", fault.symptom, fault.trigger, fault.finding.description.template
    if origin.chunk is None:
        return
    if needs_schedule:
        yield "marker", origin.marker, fault.trigger
        yield "path", origin.path, origin.marker, "schedule"
    else:
        yield "step", job, fault.schedule, origin.chunk
        yield "path", origin.path, fault.symptom, fault.trigger
