"""Finds the step in which a fault first goes wrong, and what the parser ran in that step.

A fault often shows long after its cause: a marker that is mangled at the start of a call breaks the
call's last brace. So the schedule is disturbed from as late as will still show the fault, with one
token a step and no hold-back before that. The first error from there on is where it goes wrong.
"""

import re
from bisect import bisect_left
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from streamcheck.model.finding import Finding
from streamcheck.model.schedule import Schedule
from streamcheck.model.steps import Steps
from streamcheck.rules.evidence import Evidence
from streamcheck.sweeping.runner import ScheduleRunner, Symptom
from streamcheck_parsers.boundary import Trace

_CRASH_LOCATION = re.compile(r"\(([^()]+, line \d+)\)$")


class Origin(NamedTuple):
    chunk: int | None = None
    """The first step that goes wrong, for `replay --trace`. None on the non-streaming path."""
    marker: str = ""
    """The marker that is nearest to that step, and the one before it."""
    path: frozenset[tuple[str, int]] = frozenset()
    """The file and the number of each line that the parser ran in that step."""
    location: str | None = None
    """The line that raised, or that returned the wrongly sent text."""


def find_origin(
    runner: ScheduleRunner, symptom: Symptom, trigger: str, schedule: Schedule
) -> Origin:
    if trigger == "non-streaming":
        assert runner.twin
        return Origin(location=_crash_location(runner.twin))
    evidence, start = runner.examine(schedule), 0
    steps = evidence.steps
    assert steps
    if trigger == "hold-back":
        start, evidence = _latest_hold_back(runner, symptom, schedule, evidence)
    errors = runner.parser_errors(evidence)
    if symptom not in errors:
        return Origin()
    always = runner.results[runner.space.token_by_token]
    # Faults that need no schedule are independent of those that do, and of each other.
    related = [f for each, f in errors.items() if each == symptom or each not in always]
    first = min(related, key=lambda finding: finding.chunk)
    step = min(bisect_left(steps.chunks, first.chunk), len(steps.chunks) - 1)
    assert evidence.steps
    _, trace = runner.examine_steps(schedule, evidence.steps, trace_step=step)
    shared = [n for n in range(step + 1) if steps.token_count(n) > 1]
    disturbed = {"hold-back": start, "shared-step": shared[-1] if shared else step}
    is_crash = evidence.output.crash and evidence.output.crash.chunk == first.chunk
    return Origin(
        chunk=steps.chunks[step],
        marker=_nearest_marker(steps, min(disturbed.get(trigger, step), step), step),
        path=frozenset((line.path, line.number) for line in trace.lines) if trace else frozenset(),
        location=_crash_location(evidence) if is_crash else _source_of(first, trace),
    )


def _latest_hold_back(
    runner: ScheduleRunner, symptom: Symptom, schedule: Schedule, evidence: Evidence
) -> tuple[int, Evidence]:
    """Return the last step from which holding text back shows the symptom, and that evidence."""
    held, free = evidence.steps, runner.examine(runner.space.with_hold_back(schedule, 0)).steps
    assert held
    assert free
    low, high = 0, len(held.chunks)
    while high - low > 1:
        middle = (low + high) // 2
        tried, _ = runner.examine_steps(schedule, _held_back_from(middle, held, free))
        if symptom in runner.parser_errors(tried):
            low, evidence = middle, tried
        else:
            high = middle
    return low, evidence


def _held_back_from(step: int, held: Steps, free: Steps) -> Steps:
    """Return steps that are those of `free` before this one, and then lag as those of `held` do."""
    sent = free.text_ends[step - 1]
    ends = [*free.text_ends[:step], *(max(end, sent) for end in held.text_ends[step:])]
    texts = [held.parser_text[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    return held.with_recorded_texts(texts)


def _nearest_marker(steps: Steps, first_step: int, last_step: int) -> str:
    """Name the first marker in these steps, or else the last one before them."""
    generation = steps.generation
    markers = [n for n, i in enumerate(generation.token_ids) if generation.table[i].added]
    start = steps.token_ends[first_step] - steps.token_count(first_step)
    index = bisect_left(markers, start)
    if index == len(markers) or markers[index] >= steps.token_ends[last_step]:
        index -= 1
    named: Sequence[int] = markers[max(index - 1, 0) : index + 1]
    return " ".join(generation.table[generation.token_ids[n]].text for n in named)


def _crash_location(evidence: Evidence) -> str | None:
    crash = evidence.output.crash
    found = _CRASH_LOCATION.search(crash.details.summary) if crash else None
    return found[1] if found else None


def _source_of(finding: Finding, trace: Trace | None) -> str | None:
    """Follow the wrongly sent text from the step's result down to the line that returned it."""
    quoted = [text for _, text in finding.description.quoted if isinstance(text, str)]
    if not (trace and quoted and finding.channel and len(quoted[0].strip()) > 2):
        return None
    text, source = repr(quoted[0].strip())[1:-1], None
    for line in reversed(trace.lines):
        if line.depth == (source.depth + 1 if source else 0) and text in (line.returned or ""):
            source = line
        elif source and line.depth < source.depth:  # That call had not yet started.
            break
    return source and f"{PurePath(source.path).name}, line {source.number}"
