"""Measures how much of a reply a fault damages, so that a baseline notices when it gets worse."""

import json
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from streamcheck.model.arguments import json_object
from streamcheck.model.finding import CHANNELS, Finding
from streamcheck.model.output import Output, SentCall
from streamcheck.model.schedule import Schedule
from streamcheck.model.stream import ChunkChoice
from streamcheck.rules import RULES, call_identity
from streamcheck.sweeping.runner import ScheduleRunner, Symptom


class Damage(NamedTuple):
    """Counts the characters that are missing from a reply or extra in it."""

    worst: int = 0
    """Under the schedule that does the most damage."""
    total: int = 0
    """Under all the schedules that show the fault, so it also grows when the fault spreads."""
    needs_merged_start: bool = False
    """Only schedules whose first step has several tokens show it. The first release had none."""


def measure_damage(
    runner: ScheduleRunner, symptom: Symptom, trigger: str, schedules: Sequence[Schedule]
) -> Damage:
    """`schedules` are those that have shown this symptom under this trigger."""
    space = runner.space
    correct_by_limit: dict[int | None, Output] = {}

    def correct(limit: int | None) -> Output:
        if limit not in correct_by_limit:
            plain = space.with_ends(space.boundaries, 0, limit)
            own = runner.token_by_token
            correct_by_limit[limit] = runner.reference_output(plain) if own.diff else own.output
        return correct_by_limit[limit]

    if trigger == "non-streaming":
        assert runner.twin
        size = _distance(runner.twin_errors[symptom], runner.twin.output, correct(None))
        return Damage(size, size)
    by_reply: dict[Hashable, int] = {}
    for schedule in schedules:
        if (reply := runner.replies[schedule]) not in by_reply:
            output = Output(0, [ChunkChoice(0, 0, each) for each in runner.runs[schedule].deltas])
            finding = runner.finding(schedule, symptom)
            by_reply[reply] = _distance(finding, output, correct(schedule.max_tokens))
    sizes = [by_reply[runner.replies[each]] for each in schedules]
    first_sizes = (each.sizes[0] if each.sizes else 1 for each in schedules)
    return Damage(max(sizes), sum(sizes), min(first_sizes) > 1)


def _distance(finding: Finding, output: Output, correct: Output) -> int:
    """Compare only the part of the reply that the finding is about. The result is at least 1."""
    if finding.rule == call_identity.RULE.name:
        return max(len(output.calls) - len({call.id for call in output.calls if call.id}), 1)
    if not RULES[finding.rule].is_about_parser:
        return 1
    sent, meant = (_characters(finding, each) for each in (output, correct))
    return max((sent - meant).total() + (meant - sent).total(), 1)


def _characters(finding: Finding, output: Output) -> Counter[tuple[str, str]]:
    """Count each character of each part. Order and the amount of whitespace do not matter."""
    parts = {each: output.channels[each].text for each in CHANNELS}
    texts: dict[str, str] = {"calls": "".join(map(_call_text, output.calls))}
    if finding.channel:
        texts = {finding.channel: parts[finding.channel]}
    elif not RULES[finding.rule].is_about_calls:
        texts.update(parts.items())
    return Counter((part, char) for part, text in texts.items() for char in " ".join(text.split()))


def _call_text(call: SentCall) -> str:
    text = call.arguments.text
    if (value := json_object(text)) is not None:
        text = json.dumps(value, ensure_ascii=False, default=float)
    return call.name + text
