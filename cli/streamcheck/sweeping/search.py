"""One sweep: run the schedules, group what goes wrong, and shrink each group to one example."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from streamcheck.engines.specs import recorded_setup
from streamcheck.errors import StreamcheckError
from streamcheck.judge.analysis import analyse
from streamcheck.judge.evidence import Evidence, token_gap
from streamcheck.judge.replaying import Candidate
from streamcheck.model.stream import Stream
from streamcheck.rules.rule import Hit
from streamcheck.sweeping.bench import Bench, Kind
from streamcheck.sweeping.schedules import INTERVALS, MOST_HELD, Schedule
from streamcheck.sweeping.shrinking import shrink

Trigger = Literal["always", "shared-step", "hold-back", "cut"]
_TRIGGERS: tuple[Trigger, ...] = ("always", "shared-step", "hold-back", "cut")
_BATCH_SECONDS = 0.5
_SETTINGS_TRIED = 8


class Setting(NamedTuple):
    """What brings a fault about on a real server."""

    interval: int
    hold_back: int
    max_tokens: int | None


@dataclass
class Fault:
    bench: Bench
    kind: Kind
    trigger: Trigger
    count: int
    schedule: Schedule
    evidence: Evidence
    hit: Hit
    setting: Setting | None


@dataclass
class Sweep:
    benches: list[Bench]
    """One for each choice."""
    faults: list[Fault]
    ran: int
    planned: int
    heat: list[list[int | None]]
    """How many faults each interval and hold-back brings about. None where it was not run."""


def sweep_stream(
    stream: Stream,
    candidate: Candidate,
    *,
    seed: int = 0,
    budget: float | None = None,
    progress: Callable[[int, int], None] = lambda done, planned: None,
) -> Sweep:
    deadline = float("inf") if budget is None else time.monotonic() + budget
    analysis = analyse(stream, recorded_setup(stream), formats=[candidate.home])
    if gap := token_gap(analysis.server.stream):
        raise StreamcheckError(f"{stream.source}: cannot sweep it: {gap}")
    replies = {
        tuple(token.id for token in evidence.generation.tokens): choice
        for choice, evidence in reversed(analysis.server.evidence.items())
        if evidence.generation and evidence.generation.tokens
    }
    benches = [Bench(analysis, choice, candidate) for choice in sorted(replies.values())]
    plans = [list(dict.fromkeys([bench.space.plain, *bench.space.all(seed)])) for bench in benches]
    planned, ran = sum(map(len, plans)), 0
    for bench, plan in zip(benches, plans, strict=True):
        at, size = 0, 1
        while at < len(plan) and (not at or time.monotonic() < deadline):
            started, batch = time.monotonic(), plan[at : at + size]
            bench.run(batch)
            at, ran = at + len(batch), ran + len(batch)
            size *= 2 if time.monotonic() - started < _BATCH_SECONDS else 1
            progress(ran, planned)
    heat = _heat(benches)
    faults = [fault for bench in benches for fault in _faults(bench, deadline)]
    return Sweep(benches, faults, ran, planned, heat)


def _trigger(bench: Bench, kind: Kind, schedule: Schedule) -> Trigger:
    """Name the least that the schedule needs for it. The same symptom can have several causes."""
    if kind in bench.results[bench.space.plain]:
        return "always"
    if schedule.cut:
        return "cut"
    unheld = bench.results.get(schedule._replace(hold_back=0), ())
    return "shared-step" if kind in unheld or not schedule.hold_back else "hold-back"


def _faults(bench: Bench, deadline: float) -> list[Fault]:
    groups: dict[tuple[Trigger, Kind], list[Schedule]] = defaultdict(list)
    for schedule, kinds in bench.results.items():
        for kind in kinds:
            groups[_trigger(bench, kind, schedule), kind].append(schedule)
    faults = []
    for (trigger, kind), schedules in groups.items():

        def failing(
            tried: list[Schedule], kind: Kind = kind, trigger: Trigger = trigger
        ) -> list[Schedule]:
            if time.monotonic() < deadline:
                bench.run(tried)
                bench.run(s._replace(hold_back=0) for s in tried if kind in bench.results[s])
            shown = (s for s in tried if kind in bench.results.get(s, ()))
            return [s for s in shown if _trigger(bench, kind, s) == trigger]

        simplest = shrink(min(schedules, key=Schedule.complexity), bench.space, failing)
        evidence = bench.examine(simplest)
        hit = bench.hits(evidence).get(kind)
        if not hit:  # A parser that keeps state between streams, or is random, may not repeat it.
            hit = Hit("error", 0, "it did not happen again: the parser is not deterministic")
        setting = _setting(bench, kind, simplest, set(schedules))
        faults.append(Fault(bench, kind, trigger, len(schedules), simplest, evidence, hit, setting))
    return sorted(
        faults, key=lambda fault: (_TRIGGERS.index(fault.trigger), fault.hit.chunk, fault.kind)
    )


def _setting(
    bench: Bench, kind: Kind, simplest: Schedule, failing: set[Schedule]
) -> Setting | None:
    """Find the mildest settings that show it, and try them on the whole reply."""
    space = bench.space
    settings = [Setting(1, 0, simplest.ends[-1])] if simplest.cut else []
    for interval in () if simplest.cut else INTERVALS:
        grouped = space.regular(interval, 0)
        held = [h for h in range(MOST_HELD + 1) if grouped._replace(hold_back=h) in failing]
        settings += [Setting(interval or space.length, h, None) for h in held]
    for setting in settings[:_SETTINGS_TRIED]:
        schedule = space.in_full(*setting)
        bench.run([schedule])
        if kind in bench.results[schedule]:
            return setting
    return None


def _heat(benches: list[Bench]) -> list[list[int | None]]:
    rows: list[list[int | None]] = []
    for interval in INTERVALS:
        grouped = [(bench, bench.space.regular(interval, 0)) for bench in benches]
        rows.append([])
        for held in range(MOST_HELD + 1):
            results = (b.results.get(schedule._replace(hold_back=held)) for b, schedule in grouped)
            counts = [len(kinds) for kinds in results if kinds is not None]
            rows[-1].append(max(counts, default=None))
    return rows
