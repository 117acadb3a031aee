"""The result of sweeping many parsers: a row for each parser, and a column for each trigger."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from streamcheck.sweeping.faults import ORDINARY_FIRST, Trigger
from streamcheck.sweeping.report import FaultReport, SweepReport

TRIGGERS = ORDINARY_FIRST
"""The columns, from left to right."""


@dataclass(frozen=True)
class Cause:
    """The faults that have one cause, in the replies that a real server can generate."""

    reports: Sequence[SweepReport]
    """The inputs in which it was found, each with only the faults that have this cause."""

    @property
    def faults(self) -> list[FaultReport]:
        return [fault for report in self.reports for fault in report.faults]

    @property
    def trigger(self) -> Trigger:
        """The least that it needs. It is counted only in that column."""
        own = {fault.trigger for fault in self.faults}
        return next(each for each in TRIGGERS if each in own)


@dataclass(frozen=True)
class Outcome:
    """What the sweep of one spec gave. It is plain data, so it can come from another process."""

    reports: Sequence[SweepReport] = ()
    not_run: str | None = None
    failure_count: int = 0
    """How many of its inputs could not be swept."""
    skipped_count: int = 0
    """How many generated replies were not tried, as the budget had run out."""

    def causes(self, trigger: Trigger | None = None) -> list[Cause]:
        possible = [each for each in self.reports if each.faults and each.reply_can_occur]
        causes = []
        for number in sorted({fault.cause for each in possible for fault in each.faults}):
            own = (replace(r, faults=[f for f in r.faults if f.cause == number]) for r in possible)
            causes.append(Cause([each for each in own if each.faults]))
        return [each for each in causes if trigger in (None, each.trigger)]

    @property
    def forbidden_count(self) -> int:
        """How many of its replies no real server can generate, under the parser's grammar."""
        return sum(not each.reply_can_occur for each in self.reports)

    @property
    def is_partial(self) -> bool:
        is_cut_short = any(each.schedules < each.planned for each in self.reports)
        return is_cut_short or bool(self.failure_count or self.skipped_count)


@dataclass(frozen=True)
class Row:
    engine: str
    """Such as `vllm@0.35.0`. It is empty for a parser that is no engine's."""
    name: str
    partner: str | None
    """The engine's other parser with which it was run, unless that has the same name."""
    models: str | None
    """The title of its family."""
    outcome: Outcome
