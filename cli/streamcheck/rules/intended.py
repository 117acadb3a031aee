"""Judges a parser's output on a generated reply against the message that was intended.

The rules compare an output with the reference parser's reading of the tokens, and allow for other
readings. A generated reply needs no reading, so this check comes on top of them.

A malformed reply has no right reading, so there this check replaces the rules. It asks only that
the parser does not crash, invents nothing, and lets nothing vanish without a trace.
"""

import json
import re
from collections.abc import Iterator, Sequence

from streamcheck.model.arguments import json_object
from streamcheck.model.finding import Channel, Finding
from streamcheck.model.intended import IntendedReply
from streamcheck.model.message import Message, message
from streamcheck.model.output import Output
from streamcheck.rules import extra_text, lost_call, lost_text, parser_crash, wrong_arguments
from streamcheck.rules.evidence import Evidence

_WORD = re.compile(r"[^\W\d_]{2,}")
_JSON_ESCAPE = re.compile(r"\\u[0-9a-fA-F]{4}|\\.")
_WORDS_OF_JSON = {"true", "false", "null"}


def judged_by_intent(
    findings: Sequence[Finding], evidence: Evidence, intended: IntendedReply | None
) -> list[Finding]:
    """Return the findings that stand, given those of the rules."""
    if not intended:
        return list(findings)
    if intended.defect:
        findings = [each for each in findings if each.rule == parser_crash.RULE.name]
    # A token limit or a stop string leaves only a part of what was intended.
    is_whole = evidence.steps and evidence.steps.generation.stop_token and not evidence.steps.stop
    if not is_whole or any(each.severity == "error" for each in findings):
        return list(findings)
    check = _check_malformed if intended.defect else _check_well_formed
    return [*check(evidence, intended), *findings]


def _check_well_formed(evidence: Evidence, intended: IntendedReply) -> Iterator[Finding]:
    output, config, request = evidence.output, evidence.config, evidence.request
    # Markup for which no parser is on stays in the content, and the rules have judged that.
    parses_calls = bool(evidence.diff and evidence.diff.expected.calls)
    if intended.calls and not parses_calls:
        return
    if config.reasoning or (
        intended.reasoning is None and not (config.family and config.family.frames)
    ):
        if not request.hides_reasoning:
            yield from _compare_text(output, "reasoning", intended.reasoning or "")
        yield from _compare_text(output, "content", intended.content + intended.after)
    calls = intended.calls
    if request.is_set("parallel_tool_calls", False):
        calls = calls[: max(len(output.calls), 1)]
    names, sent_names = [call.name for call in calls], [call.name for call in output.calls]
    if names != sent_names:
        text = message(
            "the model called $meant, and the client got $sent",
            meant=", ".join(names) or Message("no tool"),
            sent=", ".join(sent_names) or Message("no call"),
        )
        rule = extra_text.RULE if len(sent_names) > len(names) else lost_call.RULE
        yield rule.error(output.last_chunk, text)
        return
    for call, sent in zip(calls, output.calls, strict=True):
        meant, got = map(json_object, (json.dumps(call.arguments), sent.arguments.text or "{}"))
        if difference := wrong_arguments.first_difference(meant, got):
            text = message(
                "in the call to $name, $difference", name=call.name, difference=difference
            )
            yield wrong_arguments.RULE.error(sent.chunk, text)


def _compare_text(output: Output, channel: Channel, meant: str) -> Iterator[Finding]:
    sent = output.channels[channel].text
    meant_letters, sent_letters = "".join(meant.split()), "".join(sent.split())
    if meant_letters != sent_letters:
        rule = extra_text.RULE if len(sent_letters) > len(meant_letters) else lost_text.RULE
        text = message(f'the {channel} is "$sent" and not "$meant"', sent=sent, meant=meant)
        yield rule.error(output.last_chunk, text, channel=channel, place=f"the {channel}")


def _check_malformed(evidence: Evidence, intended: IntendedReply) -> Iterator[Finding]:
    output, chunk = evidence.output, evidence.output.last_chunk
    generated = evidence.steps.generation.text if evidence.steps else ""
    sent = " ".join(output.texts)
    remark = f"the model's output is malformed ({intended.defect}), but "

    words = _WORD.findall(_JSON_ESCAPE.sub(" ", sent))
    # A parser that takes markup out may join the words on either side of it.
    letters = "".join(_WORD.findall(generated))
    if invented := [w for w in words if w not in _WORDS_OF_JSON and not _is_within(w, letters)]:
        text = message(remark + '"$word" was sent and never generated', word=invented[0])
        yield extra_text.RULE.error(chunk, text, place="the reply")
    if len(output.calls) > len(intended.calls):
        text = message(remark + "it has no such call to $name", name=output.calls[-1].name)
        yield extra_text.RULE.error(chunk, text)

    if output.reports_error:  # Whatever is missing, the client is told.
        return
    reasoning = "" if evidence.request.hides_reasoning else intended.reasoning or ""
    for each in (reasoning, intended.content, intended.after):
        if any(word not in sent for word in _WORD.findall(each)):
            text = message(remark + '"$text" vanished from the reply', text=each)
            yield lost_text.RULE.error(chunk, text, place="the reply")
    for call in intended.calls:
        values = {key: str(v) for key, v in call.arguments.items() if isinstance(v, str)}
        lost = [key for key, v in values.items() if any(w not in sent for w in _WORD.findall(v))]
        if call.name not in sent and lost:
            text = message(remark + "the call to $name vanished from the reply", name=call.name)
            yield lost_call.RULE.error(chunk, text)
        elif lost:
            text = message(remark + 'the value of "$key" vanished from the call', key=lost[0])
            yield wrong_arguments.RULE.error(chunk, text)


def _is_within(word: str, letters: str) -> bool:
    """Say whether the word is one stretch of the letters, or two."""
    return any(word[:n] in letters and word[n:] in letters for n in (0, *range(2, len(word) - 1)))
