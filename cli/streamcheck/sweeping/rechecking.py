"""Tries the shrunk examples of a sweep's faults again, on a parser that has been edited since."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from streamcheck.engines.parser_under_test import ParserUnderTest
from streamcheck.sweeping.faults import Fault
from streamcheck.sweeping.report import FaultReport, SweepReport
from streamcheck.sweeping.runner import ScheduleRunner, Symptom
from streamcheck.sweeping.search import SweepResult


class KnownCause(NamedTuple):
    """The faults of one cause, each with its report."""

    faults: Sequence[tuple[Fault, FaultReport]]


class Recheck(NamedTuple):
    cause: KnownCause
    still_failing: FaultReport | None = None
    """The first of its faults that is still there."""
    new_symptom: Symptom | None = None
    """If none is, what now goes wrong with one of their examples instead."""


def known_causes(
    results: Sequence[SweepResult], reports: Sequence[SweepReport]
) -> list[KnownCause]:
    """Return a sweep's causes, with the first to fix first."""
    by_number = defaultdict(list)
    for result, report in zip(results, reports, strict=True):
        for fault, fault_report in zip(result.faults, report.faults, strict=True):
            by_number[fault_report.cause].append((fault, fault_report))
    return [KnownCause(faults) for _, faults in sorted(by_number.items())]


def recheck(
    causes: Sequence[KnownCause], parser: ParserUnderTest, ignored: frozenset[str]
) -> Iterator[Recheck]:
    """A cause is fixed only if every one of its examples passes."""
    known = {fault.symptom for cause in causes for fault, _ in cause.faults}
    runners: dict[object, ScheduleRunner] = {}

    def symptoms_now(fault: Fault) -> set[Symptom]:
        # Many generated replies shrink to the same one, whose name is its whole content.
        key = fault.job.source if fault.job.intended else fault.job
        runner = runners[key] = runners.get(key) or ScheduleRunner(fault.job, parser)
        if fault.trigger == "non-streaming":
            return set(runner.twin_errors)
        runner.run([fault.schedule])
        return set(runner.results[fault.schedule])

    for cause in causes:
        new: set[Symptom] = set()
        for fault, report in cause.faults:
            if fault.symptom in (now := symptoms_now(fault)):
                yield Recheck(cause, still_failing=report)
                break
            new |= {each for each in now - known if each.rule not in ignored}
        else:
            yield Recheck(cause, new_symptom=min(new, default=None))
