"""A sweep's result as `--format json` and the Python API give it.

The fields of these classes are the JSON keys. They are public, so they keep their names.
"""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from streamcheck.model.schedule import Schedule, format_sizes
from streamcheck.sweeping.job import SweepJob
from streamcheck.sweeping.schedules import request_fields
from streamcheck.sweeping.search import Fault, SweepResult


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
    known: bool = False
    """It is in the baseline."""
    reply: str | None = None
    """For a generated reply, what the model writes in the simplest one that shows the fault."""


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
    fixed: list[dict[str, str]] = field(default_factory=list)
    """The faults of the baseline that were not found again."""
    generated: bool = False
    """The source is a generated reply."""
    warnings: list[dict[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def to_sweep_report(result: SweepResult, replay_options: Sequence[str]) -> SweepReport:
    """`replay_options` are the options with which `replay` opens the same input and parser."""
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
        faults=[_fault(fault, replay_options) for fault in result.faults],
        heat_map=result.heat_map,
        skipped=[{"rule": rule, "why": str(why)} for rule, why in result.skipped],
        step_model=result.step_model.name,
        tokenizer=result.tokenizer,
        reply_can_occur=result.reply_can_occur,
        generated=result.is_generated,
        warnings=[{"rule": each.rule, "message": each.message} for each in result.warnings],
        notes=list(result.notes),
    )


def _fault(fault: Fault, replay_options: Sequence[str]) -> FaultReport:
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
        reply=_reply_text(fault) if fault.job.intended else None,
    )


def _reply_text(fault: Fault) -> str:
    generation = fault.job.generation
    return generation.text.removesuffix(generation.stop_token.text if generation.stop_token else "")


def replay_command(job: SweepJob, schedule: Schedule, replay_options: Sequence[str]) -> str:
    sizes = schedule.sizes or ()
    words = ["streamcheck", "replay", job.source, *replay_options]
    words += ["--steps", format_sizes(sizes)] if max(sizes) > 1 else ["--stream-interval", "1"]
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
