"""One sweep: runs the schedules, groups what goes wrong, and shrinks each group to one example."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Literal, get_args

from msgspec import Struct

from streamcheck.diff.expected import ExpectedReply
from streamcheck.engines.parser_under_test import ParserUnderTest
from streamcheck.model.finding import Finding, Skipped
from streamcheck.model.inputs import LoadedInput
from streamcheck.model.output import Output
from streamcheck.model.schedule import Schedule
from streamcheck.model.steps import Steps
from streamcheck.model.stream import Position
from streamcheck.rules import RULES, schedule_mismatch
from streamcheck.steps.models import SGLANG
from streamcheck.steps.step_model import StepModel
from streamcheck.sweeping.job import SweepJob, prepare_jobs
from streamcheck.sweeping.runner import ScheduleRunner, Symptom
from streamcheck.sweeping.schedules import INTERVALS, MAX_HOLD_BACK, complexity
from streamcheck.sweeping.shrinking import shrink
from streamcheck_parsers.family_table import FamilyTable

Trigger = Literal["always", "shared-step", "hold-back", "cut"]
"""The least that a schedule needs to show a fault. "cut" is a token limit."""

_BATCH_SECONDS = 0.5
_SERVER_SETTINGS_TRIED = 8


class Fault(Struct, frozen=True):
    """One symptom under one trigger, with the simplest schedule found that shows it."""

    job: SweepJob
    symptom: Symptom
    trigger: Trigger
    count: int
    """How many of the sweep's schedules showed it."""
    schedule: Schedule
    server_setting: Schedule | None
    """A stream interval, stop string and token limit that show it on a real server."""
    steps: Steps
    finding: Finding
    output: Output
    correct_output: Output
    """The reference parser's output. With no diff, or for a `schedule-mismatch`, it is the tested
    parser's own output at one token a step."""
    expected: ExpectedReply | None
    """None if `correct_output` is the parser's own."""


class SweepResult(Struct, frozen=True):
    source: str
    parser: str
    faults: Sequence[Fault]
    schedules_run: int
    schedules_planned: int
    token_count: int
    boundary_count: int
    """At how many of the tokens the steps were varied."""
    heat_map: list[list[int | None]]
    """For each interval and hold-back, how many symptoms it showed. None if it was not run."""
    skipped: Sequence[Skipped]
    """The rules that could not run. Without `lost-text`, the parser was compared with itself."""
    step_model: StepModel
    tokenizer: str | None
    """Which tokenizer an engine's parser was given: "real" or "stand-in"."""
    reply_can_occur: bool
    """False if the parser gives its engine a grammar under which no model can write this reply."""
    parser_seconds: float
    position: Position


def sweep_input(
    loaded: LoadedInput,
    parser: ParserUnderTest,
    families: FamilyTable,
    *,
    seed: int = 0,
    budget: float | None = None,
    progress: Callable[[int, int], None] = lambda done, planned: None,
) -> SweepResult:
    """Sweep each choice of an input. `budget` is in seconds, and also limits the shrinking.

    Raises StreamcheckError if the input has no tokens, or if the parser cannot be run.
    """
    deadline = float("inf") if budget is None else time.monotonic() + budget
    runners = [ScheduleRunner(job, parser) for job in prepare_jobs(loaded, parser, families)]
    plans = [runner.space.plan(seed) for runner in runners]
    planned, done = sum(map(len, plans)), 0
    for runner, plan in zip(runners, plans, strict=True):
        for batch_size in _run_in_batches(runner, plan, deadline):
            done += batch_size
            progress(done, planned)
    heat_map = _heat_map(runners)  # Before shrinking adds its own schedules to the results.
    return SweepResult(
        source=loaded.source,
        position=loaded.position,
        parser=parser.name,
        faults=[fault for runner in runners for fault in _faults(runner, deadline)],
        schedules_run=done,
        schedules_planned=planned,
        token_count=sum(runner.space.token_count for runner in runners),
        boundary_count=sum(len(runner.space.boundaries) for runner in runners),
        heat_map=heat_map,
        skipped=list(dict.fromkeys(each for runner in runners for each in runner.skipped)),
        step_model=runners[0].job.step_model,
        tokenizer=parser.tokenizer_kind(runners[0].job.context),
        reply_can_occur=all(runner.grammar_allows_reply for runner in runners),
        parser_seconds=sum(runner.parser_seconds for runner in runners),
    )


def _run_in_batches(runner: ScheduleRunner, plan: list[Schedule], deadline: float) -> Iterator[int]:
    """Run the plan until the deadline, and yield the size of each batch when it is done.

    A batch is one call to the worker. Batches grow while they are quick, so that a fast parser
    needs few calls and a slow one still keeps to the budget. The first schedule always runs.
    """
    done, size = 0, 1
    while done < len(plan) and (not done or time.monotonic() < deadline):
        started, batch = time.monotonic(), plan[done : done + size]
        runner.run(batch)
        done += len(batch)
        size *= 2 if time.monotonic() - started < _BATCH_SECONDS else 1
        yield len(batch)


def _trigger(runner: ScheduleRunner, symptom: Symptom, schedule: Schedule) -> Trigger:
    """One symptom can have several causes, so its schedules are grouped by what they need."""
    if symptom in runner.results[runner.space.token_by_token]:
        return "always"
    if schedule.max_tokens:
        return "cut"
    without_hold_back = runner.results.get(runner.space.with_hold_back(schedule, 0), ())
    return "shared-step" if symptom in without_hold_back else "hold-back"


def _faults(runner: ScheduleRunner, deadline: float) -> list[Fault]:
    groups: dict[tuple[Symptom, Trigger], list[Schedule]] = defaultdict(list)
    for schedule, symptoms in runner.results.items():
        for symptom in symptoms:
            groups[symptom, _trigger(runner, symptom, schedule)].append(schedule)
    faults = [_fault(runner, *key, schedules, deadline) for key, schedules in groups.items()]
    triggers = get_args(Trigger)
    return sorted(faults, key=lambda f: (triggers.index(f.trigger), f.finding.chunk, f.symptom))


def _fault(
    runner: ScheduleRunner,
    symptom: Symptom,
    trigger: Trigger,
    schedules: Sequence[Schedule],
    deadline: float,
) -> Fault:
    still_failing = partial(_with_same_fault, runner, symptom, trigger, deadline)
    simplest = shrink(min(schedules, key=complexity), runner.space, still_failing)
    evidence = runner.examine(simplest)
    assert evidence.steps
    finding = runner.parser_errors(evidence).get(symptom) or RULES[symptom.rule].error(
        0, "it did not happen again, so the parser is random or keeps state between streams"
    )
    diff = None if symptom.rule == schedule_mismatch.RULE.name else evidence.diff
    return Fault(
        job=runner.job,
        symptom=symptom,
        trigger=trigger,
        count=len(schedules),
        schedule=simplest,
        server_setting=_server_setting(runner, symptom, simplest, set(schedules)),
        steps=evidence.steps,
        finding=finding,
        output=evidence.output,
        correct_output=runner.reference_output(simplest) if diff else runner.token_by_token.output,
        expected=diff.expected if diff else None,
    )


def _with_same_fault(
    runner: ScheduleRunner,
    symptom: Symptom,
    trigger: Trigger,
    deadline: float,
    schedules: list[Schedule],
) -> list[Schedule]:
    """Return the schedules that show this fault. After the deadline, only known results count."""
    if time.monotonic() < deadline:
        runner.run(schedules)
        failing = (each for each in schedules if symptom in runner.results[each])
        runner.run(runner.space.with_hold_back(each, 0) for each in failing)  # For `_trigger`.
    known = (each for each in schedules if symptom in runner.results.get(each, ()))
    return [each for each in known if _trigger(runner, symptom, each) == trigger]


def _server_setting(
    runner: ScheduleRunner, symptom: Symptom, simplest: Schedule, failing: Collection[Schedule]
) -> Schedule | None:
    """Find the mildest settings of a real server that show the symptom, and confirm them."""
    space, model = runner.space, runner.job.step_model
    if not runner.grammar_allows_reply:
        return None
    regular_settings = (
        space.server_setting(interval or space.token_count, hold_back, None)
        for interval, regular in ((each, space.with_interval(each)) for each in INTERVALS)
        for hold_back in range(MAX_HOLD_BACK + 1)
        if space.with_hold_back(regular, hold_back) in failing
    )
    settings = list(islice(regular_settings, _SERVER_SETTINGS_TRIED))
    if simplest.max_tokens:
        settings = [space.server_setting(1, 0, simplest.max_tokens)]
    elif model is SGLANG and (merging := space.stop_string_that_merges(simplest)):
        settings.append(merging)
    for setting in settings:
        runner.run([setting])
        if symptom in runner.results[setting]:
            return setting
    return None


def _heat_map(runners: Sequence[ScheduleRunner]) -> list[list[int | None]]:
    """With several choices, each cell has the count of the worst."""
    rows: list[list[int | None]] = []
    for interval in INTERVALS:
        regular = [(runner, runner.space.with_interval(interval)) for runner in runners]
        rows.append([])
        for hold_back in range(MAX_HOLD_BACK + 1):
            results = (r.results.get(r.space.with_hold_back(s, hold_back)) for r, s in regular)
            rows[-1].append(max((len(each) for each in results if each is not None), default=None))
    return rows
