"""Finds where a reply is damaged, and shows just those parts of it, with the damage marked.

Text that should not be there is in ⟪ ⟫, and text that was lost is in ⟦ ⟧.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from rich.text import Text

from streamcheck.model.finding import CHANNELS, Channel, Finding
from streamcheck.model.output import StreamedText
from streamcheck.model.wording import shorten, visible
from streamcheck.rules import RULES
from streamcheck.rules.evidence import Evidence
from streamcheck.rules.json_problems import json_problem
from streamcheck.views.cells import FAULT_STYLE
from streamcheck.views.highlights import wrongly_sent_ranges

LOST_STYLE = "bold red reverse"
_CONTEXT = 48
_MOST_PLACES = 3
_MOST_CALLS = 3

Mask = Callable[[str], str]
"""Hides the user's text in a redacted report. It keeps the length of the text."""


class Damage(NamedTuple):
    """A range of a channel's text that should not be there, or a point where text was lost."""

    end: int
    start: int
    lost_text: str = ""
    lost_in_chunk: int = 0


def damage_in_diff(evidence: Evidence) -> dict[Channel, list[Damage]]:
    found: dict[Channel, list[Damage]] = {channel: [] for channel in CHANNELS}
    if not (diff := evidence.diff):
        return found
    for channel, start, end in wrongly_sent_ranges(diff):
        found[channel].append(Damage(end, start))
    for channel, damage in found.items():
        matches = [match for match in diff.matches if match.channel == channel]
        for missing in (each for each in diff.missing_text if each.span.channel == channel):
            before = bisect_right(matches, missing.start, key=lambda match: match.end)
            at = matches[before - 1].sent_end if before else 0
            chunk = diff.steps.chunk_with_text_at(missing.start)
            damage.append(Damage(at, at, diff.text(missing), chunk))
        damage.sort()
    return found


def damaged_parts(
    evidence: Evidence, findings: Sequence[Finding], mask: Mask = str
) -> Iterator[tuple[str, Text]]:
    """Yield a label and an excerpt for each channel or call that these findings are about."""
    from_diff = damage_in_diff(evidence)
    for channel, sent in evidence.output.channels.items():
        own = [finding for finding in findings if finding.channel == channel]
        if damage := from_diff[channel] or sorted(_quoted_in(sent, own)):
            yield channel, _excerpt(sent.text, damage, mask)
        elif own and sent.text.strip():
            yield channel, _excerpt(sent.text, [], mask)
    if any(RULES[finding.rule].is_about_calls for finding in findings):
        yield from _calls(evidence, {finding.chunk for finding in findings}, mask)


def _quoted_in(sent: StreamedText, findings: Sequence[Finding]) -> Iterator[Damage]:
    """Where no diff shows the damage, it is the text that a finding quotes, at its chunk."""
    for finding in findings:
        quoted, index = dict(finding.description.quoted), bisect_left(sent.chunks, finding.chunk)
        text = quoted.get("text") or quoted.get("marker")
        if isinstance(text, str) and index < len(sent.starts):
            start = sent.text.find(text, sent.starts[index])
            yield from [Damage(start + len(text), start)] if start >= 0 else ()


def _calls(evidence: Evidence, chunks: set[int], mask: Mask) -> Iterator[tuple[str, Text]]:
    calls = evidence.output.calls
    affected = (c for c in calls if not chunks.isdisjoint([c.name_chunk, *c.arguments.chunks]))
    for call in islice(affected, _MOST_CALLS):
        arguments, damage = call.arguments.text, []
        if arguments.strip() and (problem := json_problem(arguments, plural=True)):
            is_cut_off = problem.offset >= len(arguments.rstrip())
            damage = [Damage(len(arguments), problem.offset, "…" if is_cut_off else "")]
        name = (shorten(mask(call.name)), "bold")
        yield "call", Text.assemble(name, " ", _excerpt(arguments, damage, mask))
    if diff := evidence.diff:
        for lost in diff.missing_calls[:_MOST_CALLS]:
            text = shorten(mask(f"{lost.name} {lost.arguments}"), 2 * _CONTEXT)
            yield "call", Text(f"⟦{text}⟧", LOST_STYLE)


def _excerpt(text: str, damage: Sequence[Damage], mask: Mask) -> Text:
    text, shown, at = mask(text), Text(), 0
    places = _joined(damage)
    for each in places[:_MOST_PLACES]:
        between = text[at : each.start]
        if len(between) > _CONTEXT * (2 if at else 1):
            between = f"{between[:_CONTEXT] if at else ''}…{between[-_CONTEXT:]}"
        shown.append(visible(between))
        if each.lost_text:
            lost = each.lost_text if each.lost_text == "…" else mask(each.lost_text)
            shown.append(f"⟦{shorten(lost, 2 * _CONTEXT)}⟧", LOST_STYLE)
        else:
            wrong = text[max(at, each.start) : each.end]
            shown.append(f"⟪{shorten(wrong, 2 * _CONTEXT)}⟫", FAULT_STYLE)
        at = max(at, each.end)
    length = _CONTEXT if places else 2 * _CONTEXT
    shown.append(visible(text[at : at + length]) + ("…" if len(text) > at + length else ""))
    return shown


def _joined(damage: Sequence[Damage]) -> list[Damage]:
    """Join neighbouring ranges, such as the markers and the JSON of a call that came as text."""
    joined: list[Damage] = []
    for each in damage:
        last = joined[-1] if joined else None
        if last and not (last.lost_text or each.lost_text) and each.start <= last.end + 2:
            joined[-1] = last._replace(end=each.end)
        else:
            joined.append(each)
    return joined
