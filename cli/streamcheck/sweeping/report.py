"""A sweep's result as `--format json` and the Python API give it.

The fields of these classes are the JSON keys. They are public, so they keep their names.
"""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from streamcheck.model.schedule import Schedule, format_sizes
from streamcheck.sweeping.causes import number_causes
from streamcheck.sweeping.faults import Fault
from streamcheck.sweeping.job import SweepJob
from streamcheck.sweeping.schedules import request_fields
from streamcheck.sweeping.search import SweepResult


@dataclass(frozen=True)
class StepReport:
    token_ids: list[int]
    text: str


@dataclass(frozen=True)
class ServerReport:
    """How to get a schedule from a real server."""

    flags: list[str]
    request: dict[str, Any]


@dataclass
class FaultReport:
    rule: str
    place: str
    trigger: str
    message: str
    count: int
    choice: int
    hold_back: int
    max_tokens: int | None
    steps: list[StepReport]
    step: int
    """The index of the step in which the fault shows."""
    command: str
    server: ServerReport | None
    cause: int
    """Faults that first go wrong at the same place share a number. The first to fix has 1."""
    trace_chunk: int | None
    """The chunk at which it first goes wrong under `command`, for `--trace`."""
    location: str | None
    """The parser's line that raised, or that returned the wrong text."""
    reply: str | None
    """For a generated reply, its text after shrinking."""
    damage: int
    """The most characters that it loses or adds under one schedule."""
    known: bool = False
    """With the baseline, it does not fail the sweep."""
    baseline: Literal["known", "worse", "new", "unchecked"] | None = None
    """A fault is "unchecked" if the release that saved the baseline did not look for it."""
    worse: str | None = None
    """How it is worse than in the baseline."""


@dataclass
class SweepReport:
    source: str
    parser: str
    schedules: int
    planned: int
    tokens: int
    tokens_covered: int
    faults: list[FaultReport]
    heat_map: list[list[int | None]]
    skipped: list[dict[str, str]]
    step_model: str
    tokenizer: str | None
    reply_can_occur: bool
    stream: int
    """Which of its file's streams this is, counted from 1."""
    generated: bool
    warnings: list[dict[str, str]]
    notes: list[str]
    ignored: int
    """How many faults `--ignore` has left out."""
    fixed: list[dict[str, str]] = field(default_factory=list)
    """The faults of the baseline that were not found again."""


def to_sweep_reports(
    results: Sequence[SweepResult], replay_options: Sequence[str]
) -> list[SweepReport]:
    """`replay_options` are the options with which `replay` opens the same inputs and parser."""
    causes = number_causes(results)
    return [_report(*each, replay_options) for each in zip(results, causes, strict=True)]


def to_sweep_report(result: SweepResult, replay_options: Sequence[str]) -> SweepReport:
    return to_sweep_reports([result], replay_options)[0]


def _report(
    result: SweepResult, causes: Sequence[int], replay_options: Sequence[str]
) -> SweepReport:
    if result.position.total > 1:
        replay_options = [*replay_options, "--stream", str(result.position.number)]
    return SweepReport(
        source=result.source,
        stream=result.position.number,
        parser=result.parser,
        schedules=result.schedules_run,
        planned=result.schedules_planned,
        tokens=result.token_count,
        tokens_covered=result.boundary_count,
        faults=[_fault(*each, replay_options) for each in zip(result.faults, causes, strict=True)],
        heat_map=result.heat_map,
        skipped=[{"rule": rule, "why": str(why)} for rule, why in result.skipped],
        step_model=result.step_model.name,
        tokenizer=result.tokenizer,
        reply_can_occur=result.reply_can_occur,
        generated=result.is_generated,
        warnings=[{"rule": each.rule, "message": each.message} for each in result.warnings],
        notes=list(result.notes),
        ignored=result.ignored_count,
    )


def _fault(fault: Fault, cause: int, replay_options: Sequence[str]) -> FaultReport:
    chunks, chunk = fault.steps.chunks, fault.finding.chunk
    return FaultReport(
        rule=fault.symptom.rule,
        place=fault.symptom.place,
        trigger=fault.trigger,
        message=fault.finding.message,
        count=fault.count,
        choice=fault.job.choice,
        hold_back=fault.schedule.hold_back,
        max_tokens=fault.schedule.max_tokens,
        steps=[StepReport(list(step.token_ids), step.text) for step in fault.steps.items],
        step=chunks.index(chunk) if chunk in chunks else 0,
        command=replay_command(fault.job, fault.schedule, replay_options),
        server=_server(fault.server_setting, fault.trigger) if fault.server_setting else None,
        cause=cause,
        trace_chunk=fault.origin.chunk if fault.origin.path else None,
        location=fault.origin.location,
        reply=generated_text(fault.job),
        damage=fault.damage.worst,
    )


def generated_text(job: SweepJob) -> str | None:
    """Return what a generated reply says, without its stop token. None for any other reply."""
    generation = job.generation
    stop_text = generation.stop_token.text if generation.stop_token else ""
    return generation.text.removesuffix(stop_text) if job.intended else None


def replay_command(job: SweepJob, schedule: Schedule, replay_options: Sequence[str]) -> str:
    sizes = schedule.sizes or ()
    words = ["streamcheck", "replay", job.source, *replay_options]
    words += (
        ["--steps", format_sizes(sizes)]
        if max(sizes, default=1) > 1
        else ["--stream-interval", "1"]
    )
    if schedule.stop or job.had_stop_strings:
        words += ["--stop", "".join(schedule.stop or ())]
    if schedule.max_tokens:
        words += ["--max-tokens", str(schedule.max_tokens)]
    return shlex.join(words)


def _server(setting: Schedule, trigger: str) -> ServerReport:
    if trigger == "non-streaming":
        return ServerReport([], {"stream": False})
    flags = [] if setting.interval == 1 else ["--stream-interval", str(setting.interval)]
    return ServerReport(flags, request_fields(setting))
