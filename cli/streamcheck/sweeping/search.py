"""One sweep: runs the schedules, groups what goes wrong, and shrinks each group to one example."""

import hashlib
import json
import time
from collections.abc import Callable, Collection, Iterator, Sequence

from msgspec import Struct

from streamcheck.engines.parser_under_test import ParserUnderTest
from streamcheck.model.finding import Finding, Skipped
from streamcheck.model.inputs import LoadedInput, RawText
from streamcheck.model.schedule import Schedule
from streamcheck.model.stream import Position
from streamcheck.steps.step_model import StepModel
from streamcheck.sweeping.faults import Fault, group_symptoms, in_order, make_fault
from streamcheck.sweeping.job import SweepJob, prepare_jobs
from streamcheck.sweeping.reply_search import ReplySearch
from streamcheck.sweeping.runner import ReplyCannotOccur, ScheduleRunner
from streamcheck.sweeping.schedules import INTERVALS, MAX_HOLD_BACK
from streamcheck_parsers.family_table import FamilyTable

_BATCH_SECONDS = 0.5
_ALWAYS_IN_FULL = ("answer", "reasoning", "call")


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
    is_generated: bool = False
    """The input is a generated reply, which gets only a few schedules."""
    warnings: Sequence[Finding] = ()
    notes: Sequence[str] = ()
    """What the user should know about how far this sweep stands for their server."""
    ignored_count: int = 0
    """How many faults were left out of `faults`, for their rule."""
    fingerprint: str = ""
    """A hash of the tokens and the request, by which a baseline knows the input."""


def sweep_input(
    loaded: LoadedInput,
    parser: ParserUnderTest,
    families: FamilyTable,
    *,
    seed: int = 0,
    budget: float | None = None,
    progress: Callable[[int, int], None] = lambda done, planned: None,
    replies: ReplySearch | None = None,
    is_quick: bool = False,
    is_sampled: bool = False,
    ignored: Collection[str] = (),
) -> SweepResult:
    """Sweep each choice of an input. `budget` is in seconds, and also limits the shrinking.

    Pass the same `replies` for all the inputs of one parser, which saves time. `is_quick` is for a
    sweep of all the scenarios: only the plainest of them then get every schedule. With
    `is_sampled`, which is for a sweep of a whole engine, not even those do.

    Raises StreamcheckError if the input has no tokens, or if the parser cannot be run.
    """
    deadline = float("inf") if budget is None else time.monotonic() + budget
    jobs = prepare_jobs(loaded, parser, families)
    try:
        runners = [ScheduleRunner(job, parser) for job in jobs]
    except ReplyCannotOccur as error:
        return _not_swept(loaded, jobs[0], parser, str(error))
    is_sampled |= is_quick and not is_plainest(loaded.source)
    plans = [runner.plan(seed, is_sampled=is_sampled) for runner in runners]
    planned, done = sum(map(len, plans)), 0
    for runner, plan in zip(runners, plans, strict=True):
        for batch_size in run_in_batches(runner.run, plan, deadline):
            done += batch_size
            progress(done, planned)
    heat_map = _heat_map(runners, ignored)  # Before shrinking adds its own schedules.
    is_generated = runners[0].job.intended is not None
    if is_generated:
        assert isinstance(loaded, RawText)
        replies = replies or ReplySearch(parser, families, seed)
        # Compiling a grammar is slow, so it is consulted only about a reply that shows a fault.
        can_occur = not group_symptoms(runners[0]) or runners[0].grammar_allows_reply
        faults = replies.faults(loaded, runners[0], deadline) if can_occur else []
    else:
        faults = [fault for runner in runners for fault in _faults(runner, deadline)]
        can_occur = all(runner.grammar_allows_reply for runner in runners)
    return SweepResult(
        source=loaded.source,
        position=loaded.position,
        parser=parser.name,
        faults=[each for each in faults if each.symptom.rule not in ignored],
        schedules_run=done,
        schedules_planned=planned,
        token_count=sum(runner.space.token_count for runner in runners),
        boundary_count=sum(len(runner.space.boundaries) for runner in runners),
        heat_map=heat_map,
        skipped=list(dict.fromkeys(each for runner in runners for each in runner.skipped)),
        step_model=runners[0].job.step_model,
        tokenizer=parser.tokenizer_kind(runners[0].job.context),
        reply_can_occur=can_occur,
        parser_seconds=sum(runner.parser_seconds for runner in runners),
        is_generated=is_generated,
        warnings=[w for runner in runners for w in runner.warnings if w.rule not in ignored][:1],
        notes=_notes(runners[0].job, parser),
        ignored_count=sum(each.symptom.rule in ignored for each in faults),
        fingerprint=_fingerprint([runner.job for runner in runners]),
    )


def is_plainest(scenario: str) -> bool:
    """Say whether a scenario gets every schedule even in a run of all the scenarios."""
    return scenario.partition("/")[2] in _ALWAYS_IN_FULL


def _fingerprint(jobs: Sequence[SweepJob]) -> str:
    swept = [(job.generation.decoded.texts, job.request.body) for job in jobs]
    return hashlib.sha256(json.dumps(swept, sort_keys=True, default=repr).encode()).hexdigest()[:16]


def _not_swept(
    loaded: LoadedInput, job: SweepJob, parser: ParserUnderTest, note: str
) -> SweepResult:
    return SweepResult(
        source=loaded.source,
        position=loaded.position,
        parser=parser.name,
        faults=(),
        schedules_run=0,
        schedules_planned=0,
        token_count=len(job.generation.token_ids),
        boundary_count=len(job.generation.token_ids),
        heat_map=_heat_map((), ()),
        skipped=(),
        step_model=job.step_model,
        tokenizer=None,
        reply_can_occur=False,
        parser_seconds=0,
        is_generated=job.intended is not None,
        notes=[note],
    )


def _notes(job: SweepJob, parser: ParserUnderTest) -> list[str]:
    if job.dialect == "chat" or not parser.engine:
        return []
    return [
        f"this is a {job.dialect} stream, but the parser is called as for chat completions: "
        "the server's own code for that route is not tested"
    ]


def run_in_batches(
    run: Callable[[Sequence[Schedule]], object], plan: Sequence[Schedule], deadline: float
) -> Iterator[int]:
    """Run the plan until the deadline, and yield the size of each batch when it is done.

    A batch is one call to the worker. Batches grow while they are quick, so that a fast parser
    needs few calls and a slow one still keeps to the budget. The first schedule always runs.
    """
    done, size = 0, 1
    while done < len(plan) and (not done or time.monotonic() < deadline):
        started, batch = time.monotonic(), plan[done : done + size]
        run(batch)
        done += len(batch)
        seconds = time.monotonic() - started
        size *= 8 if seconds < _BATCH_SECONDS / 8 else 2 if seconds < _BATCH_SECONDS else 1
        yield len(batch)


def _faults(runner: ScheduleRunner, deadline: float) -> list[Fault]:
    groups = group_symptoms(runner)
    return in_order(make_fault(runner, *key, each, deadline) for key, each in groups.items())


def _heat_map(
    runners: Sequence[ScheduleRunner], ignored: Collection[str]
) -> list[list[int | None]]:
    """With several choices, each cell has the count of the worst."""
    rows: list[list[int | None]] = []
    tried = {schedule.hold_back for runner in runners for schedule in runner.results}
    for interval in INTERVALS:
        regular = [(runner, runner.space.with_interval(interval)) for runner in runners]
        rows.append([None] * (MAX_HOLD_BACK + 1))
        for hold_back in tried:
            results = (r.results.get(r.space.with_hold_back(s, hold_back)) for r, s in regular)
            ran = (each for each in results if each is not None)
            counts = (sum(symptom.rule not in ignored for symptom in each) for each in ran)
            rows[-1][hold_back] = max(counts, default=None)
    return rows
