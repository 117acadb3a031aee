"""The result of `diff -p OLD -p NEW`, as `--format json` gives it. The fields are the JSON keys."""

from collections.abc import Sequence
from dataclasses import dataclass

from streamcheck.model.wording import visible
from streamcheck.sweeping.comparing import Change, DiffResult, size_of
from streamcheck.sweeping.report import StepReport, generated_text, replay_command


@dataclass
class ChangeReport:
    change: str
    rule: str | None
    message: str
    place: str
    count: int
    unchanged: int
    """Under how many schedules both parsers have this fault."""
    choice: int
    hold_back: int
    max_tokens: int | None
    steps: list[StepReport]
    part: str | None
    """The part of the reply that `old` and `new` quote."""
    old: str | None
    new: str | None
    command: str
    streamed: bool
    reply: str | None
    """For a generated reply, its text."""
    rank: list[int]
    """The smallest and most ordinary example of a change has the lowest."""

    @property
    def key(self) -> tuple[str, str | None, str, bool]:
        """Reports with the same key are examples of one change, and are counted once."""
        return self.change, self.rule, self.place, self.streamed


@dataclass
class DiffReport:
    source: str
    stream: int
    old: str
    new: str
    changes: list[ChangeReport]
    schedules: int
    planned: int
    retimed: int
    shared: list[dict[str, str]]
    unjudged: str | None

    @property
    def needs_review(self) -> bool:
        return any(each.change != "fixed" for each in self.changes)


def to_diff_report(result: DiffResult, replay_options: Sequence[str]) -> DiffReport:
    """`replay_options` are the options with which `replay` opens the same input and parsers."""
    if result.position.total > 1:
        replay_options = [*replay_options, "--stream", str(result.position.number)]
    return DiffReport(
        source=result.source,
        stream=result.position.number,
        old=result.old,
        new=result.new,
        changes=[_change(each, replay_options) for each in result.changes],
        schedules=result.schedules_run,
        planned=result.schedules_planned,
        retimed=result.retimed_count,
        shared=[each._asdict() for each in result.shared_faults],
        unjudged=result.unjudged_reason,
    )


def _change(change: Change, replay_options: Sequence[str]) -> ChangeReport:
    part, old, new = change.difference[:3] if change.difference else (None, None, None)
    plain = visible(f'{change.key.place} changed from "{old}" to "{new}"')
    return ChangeReport(
        change=change.key.kind,
        rule=change.key.rule,
        message=change.finding.message if change.finding else plain,
        place=change.key.place,
        count=change.count,
        unchanged=change.unchanged_count,
        choice=change.job.choice,
        hold_back=change.schedule.hold_back,
        max_tokens=change.schedule.max_tokens,
        steps=[StepReport(list(step.token_ids), step.text) for step in change.steps],
        part=part,
        old=old,
        new=new,
        command=replay_command(change.job, change.schedule, replay_options),
        streamed=change.key.is_streamed,
        reply=generated_text(change.job),
        rank=list(map(int, size_of(change))),
    )
