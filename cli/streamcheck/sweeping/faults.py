"""Groups what went wrong under a runner's schedules into faults, each with its simplest example."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Literal, get_args

from msgspec import Struct

from streamcheck.diff.expected import ExpectedReply
from streamcheck.model.finding import Finding
from streamcheck.model.output import Output
from streamcheck.model.schedule import Schedule
from streamcheck.model.steps import Steps
from streamcheck.rules import RULES, schedule_mismatch, twin_mismatch
from streamcheck.sweeping.damage import Damage, measure_damage
from streamcheck.sweeping.job import SweepJob
from streamcheck.sweeping.origins import Origin, find_origin
from streamcheck.sweeping.runner import ScheduleRunner, Symptom
from streamcheck.sweeping.schedules import INTERVALS, MAX_HOLD_BACK, complexity
from streamcheck.sweeping.shrinking import shrink

Trigger = Literal["always", "shared-step", "hold-back", "cut", "non-streaming"]
"""The least that a schedule needs to show a fault. "cut" is a token limit.

A "non-streaming" fault has no schedule. It is in the path that parses a whole reply at once.
"""
ORDINARY_FIRST: tuple[Trigger, ...] = ("always", "non-streaming", "shared-step", "hold-back", "cut")
"""Every request meets the first. Load brings shared steps, and few requests have stop strings."""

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
    origin: Origin
    damage: Damage


def _trigger(runner: ScheduleRunner, symptom: Symptom, schedule: Schedule) -> Trigger:
    """One symptom can have several causes, so its schedules are grouped by what they need."""
    if symptom in runner.results[runner.space.token_by_token]:
        return "always"
    if schedule.max_tokens:
        return "cut"
    without_hold_back = runner.results.get(runner.space.with_hold_back(schedule, 0), ())
    return "shared-step" if symptom in without_hold_back else "hold-back"


def group_symptoms(
    runner: ScheduleRunner, *, with_twin: bool = True
) -> dict[tuple[Symptom, Trigger], list[Schedule]]:
    """Return the schedules that have shown each fault so far."""
    groups: dict[tuple[Symptom, Trigger], list[Schedule]] = defaultdict(list)
    for schedule, symptoms in runner.results.items():
        for symptom in symptoms:
            groups[symptom, _trigger(runner, symptom, schedule)].append(schedule)
    for symptom in runner.twin_errors if with_twin else ():
        groups[symptom, "non-streaming"].append(runner.space.token_by_token)
    return groups


def in_order(faults: Iterable[Fault]) -> list[Fault]:
    triggers = get_args(Trigger)

    def position(fault: Fault) -> tuple[object, ...]:
        # A mismatch says less than a rule that names what is wrong, so it comes after that.
        is_mismatch = fault.symptom.rule == twin_mismatch.RULE.name
        return triggers.index(fault.trigger), is_mismatch, fault.finding.chunk, fault.symptom

    return sorted(faults, key=position)


def make_fault(
    runner: ScheduleRunner,
    symptom: Symptom,
    trigger: Trigger,
    schedules: Sequence[Schedule],
    deadline: float,
) -> Fault:
    """Shrink one group of schedules to its simplest, and collect the evidence about that."""
    if trigger == "non-streaming":
        return _twin_fault(runner, symptom)
    still_failing = partial(_with_same_fault, runner, symptom, trigger, deadline)
    simplest = shrink(min(schedules, key=complexity), runner.space, still_failing)
    evidence = runner.examine(simplest)
    if symptom not in runner.parser_errors(evidence):
        # Only the first schedule that gave this reply was checked. In other deltas, the same
        # damage can be put down to another marker.
        simplest = next(s for s, r in runner.replies.items() if r == runner.replies[simplest])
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
        origin=find_origin(runner, symptom, trigger, simplest),
        damage=measure_damage(runner, symptom, trigger, schedules),
    )


def _twin_fault(runner: ScheduleRunner, symptom: Symptom) -> Fault:
    twin, schedule = runner.twin, runner.space.token_by_token
    assert twin
    assert twin.steps
    diff = None if symptom.rule == twin_mismatch.RULE.name else twin.diff
    setting = runner.space.server_setting(1, 0, None) if runner.grammar_allows_reply else None
    return Fault(
        job=runner.job,
        symptom=symptom,
        trigger="non-streaming",
        count=1,
        schedule=schedule,
        server_setting=setting,
        steps=twin.steps,
        finding=runner.twin_errors[symptom],
        output=twin.output,
        correct_output=runner.reference_output(schedule) if diff else runner.token_by_token.output,
        expected=diff.expected if diff else None,
        origin=find_origin(runner, symptom, "non-streaming", schedule),
        damage=measure_damage(runner, symptom, "non-streaming", [schedule]),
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
    if not model.serve_command:  # It has no stream interval.
        settings = [each for each in settings if each.interval == 1]
    if simplest.max_tokens:
        settings = [space.server_setting(1, 0, simplest.max_tokens)]
    elif model.delays_steps and (merging := space.stop_string_that_merges(simplest)):
        settings.append(merging)
    for setting in settings:
        runner.run([setting])
        if symptom in runner.results[setting]:
            return setting
    return None
