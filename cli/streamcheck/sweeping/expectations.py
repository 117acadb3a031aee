"""Decides what an exported test asserts for each fault: only what that fault breaks."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from streamcheck.diff.expected import Label
from streamcheck.model.arguments import json_object
from streamcheck.model.finding import CHANNELS, Channel
from streamcheck.model.output import Output
from streamcheck.rules import RULES, call_identity, parser_crash
from streamcheck.sweeping.faults import Fault
from streamcheck.sweeping.literals import Call

_SENT_AS_TEXT = (Label.TEXT, Label.QUOTED_MARKER, Label.UNPARSED_MARKER)
_WORD = re.compile(r"[^\W\d_]{2,}")


class Case(NamedTuple):
    """One parameter set of one exported test."""

    fault: Fault
    test: str
    """A key of `TEST_BODIES`."""
    expected: object


def cases_for(faults: Sequence[Fault], *, is_unfinished: bool) -> list[Case]:
    """Return a case for each distinct fault whose right result is known.

    With `is_unfinished`, the parser does not yet read some of its family's markup. No case then
    demands that markup as text, as it would fail once the parser is complete.
    """
    cases: dict[object, Case] = {}
    for fault in faults:
        reply = fault.job.source if fault.job.intended else None
        case = _case(fault) if RULES[fault.symptom.rule].is_about_parser else None
        if case and not (is_unfinished and _expects_markup(case)):
            cases.setdefault((fault.symptom, fault.trigger, reply), case)
    return list(cases.values())


def _expects_markup(case: Case) -> bool:
    family, texts = case.fault.job.family, case.fault.correct_output.channels
    if not family or case.test not in CHANNELS:
        return False
    return any(marker in texts[case.test].text for marker in family.markers)


def _case(fault: Fault) -> Case | None:
    rule, sent, correct = RULES[fault.symptom.rule], fault.output, fault.correct_output
    if rule is parser_crash.RULE:
        return Case(fault, "does_not_raise", None)
    if fault.job.intended and fault.job.intended.defect:
        words = list(_vanished_words(fault))
        return Case(fault, "nothing_vanishes", words) if words else None
    if rule is call_identity.RULE:
        return Case(fault, "call_ids", len(correct.calls if fault.expected else sent.calls))
    # In an unknown format, the right reply is known only if one token a step gives it.
    if not fault.expected and fault.trigger in ("always", "cut"):
        return None
    wrong = [
        c for c in CHANNELS if sent.channels[c].text.split() != correct.channels[c].text.split()
    ]
    wrong.sort(key=lambda each: each != fault.finding.channel)
    if wrong[:1] == ["reasoning"] and fault.steps.request.is_set("include_reasoning", False):
        return None  # A parser may send it or not.
    if wrong and not rule.is_about_calls:
        return Case(fault, wrong[0], _text(fault, wrong[0]))
    complete = [call for call in correct.calls if json_object(call.arguments.text) is not None]
    calls = [(call.name, json.loads(call.arguments.text)) for call in complete]
    if len(complete) == len(correct.calls):
        return Case(fault, "tool_calls", calls)
    return Case(fault, "calls_before_the_limit", calls) if calls else None


def _text(fault: Fault, channel: Channel) -> object:
    """Where markup interrupts the channel, the whitespace in its place is the parser's choice."""
    text = fault.correct_output.channels[channel].text.strip()
    generated = fault.steps.generation.text
    spans = fault.expected.spans if fault.expected else ()
    pieces = [
        generated[s.start : s.end]
        for s in spans
        if s.channel == channel and s.label in _SENT_AS_TEXT
    ]
    is_in_pieces = len(pieces) > 1 and re.fullmatch(r"\s*".join(map(re.escape, pieces)), text)
    return Call("Pieces", (pieces,)) if is_in_pieces else text


def _vanished_words(fault: Fault) -> Iterator[str]:
    intended, sent = fault.job.intended, str(as_parsed(fault.output))
    assert intended
    values = [value for call in intended.calls for value in call.arguments.values()]
    for text in (intended.reasoning, intended.content, intended.after, *values):
        if isinstance(text, str):
            yield from (word for word in _WORD.findall(text) if word not in sent)


def as_parsed(output: Output) -> dict[str, object]:
    """Return an output as the exported `parse` function gives it, without the calls' IDs."""
    calls = []
    for call in output.calls:
        arguments: object = call.arguments.text
        with suppress(ValueError, RecursionError):
            arguments = json.loads(call.arguments.text)
        calls.append((call.name, arguments))
    reasoning, content = output.reasoning.strip(), output.content.strip()
    return {"reasoning": reasoning, "content": content, "tool_calls": calls}
