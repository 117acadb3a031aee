"""A sweep as scripts, the Python API and the views get it."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from streamcheck.judge.whatif import write_sizes
from streamcheck.sweeping.search import Fault, Sweep


@dataclass(frozen=True)
class ShrunkStep:
    token_ids: list[int]
    text: str


@dataclass(frozen=True)
class ServerSetting:
    flags: list[str]
    request: dict[str, Any]


@dataclass
class SweepFault:
    rule: str
    place: str
    trigger: str
    message: str
    count: int
    choice: int
    hold_back: int
    max_tokens: int | None
    steps: list[ShrunkStep]
    step: int
    """Which of the steps it shows in, from 0."""
    command: str
    server: ServerSetting | None
    known: bool = False


@dataclass
class SweepReport:
    """Its fields are the keys of `--format json`."""

    source: str
    parser: str
    schedules: int
    planned: int
    tokens: int
    tokens_covered: int
    faults: list[SweepFault]
    heat_map: list[list[int | None]]
    skipped: list[dict[str, str]]
    fixed: list[dict[str, str]] = field(default_factory=list)


def publish_sweep(sweep: Sweep, replay_options: Sequence[str]) -> SweepReport:
    """`replay_options` are what `replay` needs to open the same stream with the same parser."""
    first = sweep.benches[0]
    gaps = dict.fromkeys(bench.plain.gap for bench in sweep.benches if bench.plain.gap)
    return SweepReport(
        source=first.source,
        parser=first.candidate.name,
        schedules=sweep.ran,
        planned=sweep.planned,
        tokens=sum(bench.space.length for bench in sweep.benches),
        tokens_covered=sum(len(bench.space.places) for bench in sweep.benches),
        faults=[_fault(fault, replay_options) for fault in sweep.faults],
        heat_map=sweep.heat,
        skipped=[{"rule": "lost-text", "why": gap} for gap in gaps],
    )


def _fault(fault: Fault, replay_options: Sequence[str]) -> SweepFault:
    bench, schedule = fault.bench, fault.schedule
    limit = schedule.ends[-1] if schedule.cut else None
    merged = len(schedule.ends) < schedule.ends[-1]
    words = ["streamcheck", "replay", bench.source, *replay_options]
    words += ["--steps", write_sizes(schedule.sizes)] if merged else ["--stream-interval", "1"]
    if schedule.hold_back or bench.had_stops:
        words += ["--stop", bench.stop_for(schedule.hold_back)]
    if limit:
        words += ["--max-tokens", str(limit)]
    server = None
    if setting := fault.setting:
        fields = {"stop": [bench.stop_for(setting.hold_back)] if setting.hold_back else None}
        request = {k: v for k, v in {**fields, "max_tokens": setting.max_tokens}.items() if v}
        flags = ["--stream-interval", str(setting.interval)] if setting.interval > 1 else []
        server = ServerSetting(flags, request)
    chunks = fault.evidence.generation.chunks if fault.evidence.generation else []
    return SweepFault(
        *fault.kind,
        trigger=fault.trigger,
        message=fault.hit.message,
        count=fault.count,
        choice=bench.choice,
        hold_back=schedule.hold_back,
        max_tokens=limit,
        steps=[ShrunkStep(list(step.token_ids), step.text) for step in bench.steps(schedule)],
        step=chunks.index(fault.hit.chunk) if fault.hit.chunk in chunks else 0,
        command=shlex.join(words),
        server=server,
    )
