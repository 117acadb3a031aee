"""Decides what each difference between two parsers' replies is, by the errors in each reply.

An error that only the old parser has is fixed, an error that only the new one has is new, and any
other difference is merely a change.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, get_args

from streamcheck.diff.differences import Difference, Part
from streamcheck.model.finding import Finding
from streamcheck.rules import RULES, misrouted_text, parser_crash
from streamcheck.sweeping.runner import Symptom

ChangeKind = Literal["new", "changed", "fixed"]
CHANGE_KINDS: tuple[ChangeKind, ...] = get_args(ChangeKind)
"""What a reviewer must look at comes first."""

SPACING = "spacing"


class ChangeKey(NamedTuple):
    """What changed, in terms that are the same for every schedule and every reply."""

    kind: ChangeKind
    rule: str | None
    """None if no rule objects to either output."""
    place: str
    is_streamed: bool = True
    """False if it is on the path that parses a whole reply at once."""


class Observation(NamedTuple):
    finding: Finding | None
    difference: Difference | None


def classify(
    old: Mapping[Symptom, Finding], new: Mapping[Symptom, Finding], found: Sequence[Difference]
) -> dict[ChangeKey, Observation]:
    """Sort the differences between two outputs into changes, given each output's errors."""

    def observation(finding: Finding) -> Observation:
        parts = _parts_damaged(finding)
        about = [each for each in found if each.part == finding.channel]
        about += [each for each in found if each.part in parts and not each.is_cosmetic]
        about.sort(key=lambda each: each.part == "content" and RULES[finding.rule].is_about_calls)
        return Observation(finding, next(iter(about), None))

    added = [each for each in new if each not in old]
    # A fault is not fixed if a crash or another fault in the same place has only hidden it.
    has_crashed = any(each.rule == parser_crash.RULE.name for each in added)
    hidden = {each.place for each in added}
    gone = [each for each in old if each not in new]
    changes = {ChangeKey("new", each.rule, each.place): observation(new[each]) for each in added}
    for each in gone:
        if not has_crashed and each.place not in hidden:
            changes[ChangeKey("fixed", each.rule, each.place)] = observation(old[each])
    judged = [*(new[each] for each in added), *(old[each] for each in gone)]
    for each in new:
        if each in old and old[each].description != new[each].description:
            seen = observation(new[each])
            if seen.difference and not (judged and each.rule == parser_crash.RULE.name):
                changes[ChangeKey("changed", each.rule, each.place)] = seen
                judged.append(new[each])
    explained = {part for finding in judged for part in _parts_damaged(finding)}
    for difference in found:
        if difference.part not in explained and not (judged and difference.is_cosmetic):
            spacing = f"{SPACING} of the " if difference.is_cosmetic else ""
            key = ChangeKey("changed", None, f"the {spacing}{difference.part}")
            changes[key] = Observation(None, difference)
    return changes


def _parts_damaged(finding: Finding) -> tuple[Part, ...]:
    """Return the parts of a reply in which this error can account for a difference."""
    if RULES[finding.rule].is_about_calls:
        return "calls", "arguments", "finish reason", "content"
    if finding.rule == misrouted_text.RULE.name:
        return "reasoning", "content"
    if finding.channel:
        return (finding.channel,)
    return get_args(Part) if RULES[finding.rule].is_about_parser else ("finish reason",)
