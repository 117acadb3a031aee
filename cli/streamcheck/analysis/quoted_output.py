"""Judges the output that an error message quotes: was it malformed, or did the parser fail?"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from streamcheck.analysis.plain_output import FINDING_FOR_FLAW, reading_of
from streamcheck.detect.quotations import Quotation, find_quotation
from streamcheck.model.arguments import ELLIPSES, is_shortened, json_object
from streamcheck.model.cause import Cause
from streamcheck.model.finding import Finding, Severity
from streamcheck.model.message import Message, message
from streamcheck.model.stream import Stream
from streamcheck.rules.json_problems import json_problem
from streamcheck.sources.raw import MAX_RAW_BYTES, read_raw
from streamcheck.wire.payloads import full_error_message
from streamcheck_parsers.family_table import FamilyTable

_MOST_QUOTATIONS = 4
_LINE_LEFT_OUT = re.compile(r"^[ \t]*+[(\[]?(?:\.\.\.|…)[)\]]?[ \t]*+$", re.MULTILINE)
_PARSER_FAILED = ", so the parser failed on valid output, unless the request has no such tool"
_MALFORMED = "the model's output is malformed"


class _Verdict(NamedTuple):
    rule: str
    severity: Severity
    description: Message
    cause: Cause | None = None


def findings_on_quotations(stream: Stream, families: FamilyTable) -> list[Finding]:
    errors = [chunk for chunk in stream.problem_chunks if chunk.error][:_MOST_QUOTATIONS]
    return [
        Finding(rule, severity, chunk.number, description, cause=cause)
        for chunk in errors
        if (quotation := find_quotation(full_error_message(chunk.raw)[:MAX_RAW_BYTES]))
        for rule, severity, description, cause in _judge(quotation, stream, families)
    ]


def _judge(quotation: Quotation, stream: Stream, families: FamilyTable) -> Iterator[_Verdict]:
    kind, text = quotation
    if kind == "bad arguments":
        words = (
            f"a call's arguments stop being JSON at $text: {_MALFORMED} or was truncated, in this "
            "reply or in an earlier one that the client sent back"
        )
        yield _Verdict("invalid-arguments", "error", message(words, text=text), Cause.MODEL)
    elif kind == "bad header":
        words = f"{_MALFORMED}: a message's header has $text where its markers should be"
        yield _Verdict("lost-call", "error", message(words, text=text), Cause.MODEL)
    elif text.startswith(ELLIPSES):
        yield _shortened("lost-call")
    elif kind == "answer":
        yield _judge_answer(text)
    elif kind == "arguments":
        yield _judge_call(text, Message("the quoted arguments"), plural=True)
    elif text.startswith(("{", "[{")):
        yield _judge_call(text, Message("the quoted call"), plural=False)
    elif kind == "call" and text.endswith(ELLIPSES):
        yield _shortened("lost-call")
    else:
        text = _with_call_markers(text, families) if kind == "call" else text
        yield from _judge_markup(text, stream, families)


def _with_call_markers(call: str, families: FamilyTable) -> str:
    """Put back the markers of the format whose calls start as this one does, if there is one."""
    # Related families start a call alike, and differ in the markers inside it.
    counts = {each.name: sum(marker in call for marker in each.marker_tokens) for each in families}
    for family in sorted(families, key=lambda each: -counts[each.name]):
        for form in family.calls:
            header = form.start_without_section
            is_distinct = header.prefix.strip() or counts[family.name]  # Any word may be a name.
            if form.section_start and is_distinct and header.pattern.match(call):
                return form.section_start + call + form.section_end
    return call


def _judge_markup(text: str, stream: Stream, families: FamilyTable) -> Iterator[_Verdict]:
    raw = read_raw(text, stream.source, stream.request, None, (), families, prompt="")
    reading = reading_of(raw)
    if not (reading and (reading.calls or reading.flaws)):
        words = "the quoted output has no call in a known format, so it cannot be judged: $text"
        yield _Verdict("lost-call", "note", message(words, text=text))
        return
    # A parser may quote a call without the markers that it has already removed.
    has_section = reading.call_format and reading.call_format.section_end in text
    flaws = [flaw for flaw in reading.flaws if has_section or flaw.kind != "no section"]
    broken = [call for call in reading.calls if json_object(call.arguments) is None]
    if (flaws or broken) and _LINE_LEFT_OUT.search(text):
        yield _shortened("lost-call")
        return
    for call in broken:
        subject = message("the quoted arguments of $name", name=call.name)
        yield _judge_call(call.arguments.strip() or text[call.start :], subject, plural=True)
    for kind, _, description in flaws:
        malformed = message(f"{_MALFORMED}: $flaw", flaw=description)
        yield _Verdict(FINDING_FOR_FLAW[kind][0], "error", malformed, Cause.MODEL)
    if not (flaws or broken):
        words = "the quoted call to $name is well formed" + _PARSER_FAILED
        yield _Verdict("lost-call", "error", message(words, name=reading.calls[0].name))


def _judge_call(text: str, subject: Message, *, plural: bool) -> _Verdict:
    """Judge a call's arguments, or a whole call that is in JSON."""
    if not (problem := json_problem(text, plural=plural)):
        words = f"$subject {'are' if plural else 'is'} valid JSON{_PARSER_FAILED}: $text"
        return _Verdict("lost-call", "error", message(words, subject=subject, text=text))
    if is_shortened(text):
        return _shortened("invalid-arguments")
    if text.startswith(("<parameter", "<arg_")):
        cause = Cause.NO_TOOL_PARSER
        remark = "the model wrote tags, so the server needs the tool parser for that format"
    else:
        cause = Cause.MODEL
        remark = f"{_MALFORMED}, or was truncated before it reached this parser"
    words = f"$subject $problem: $text ({remark})"
    description = message(words, subject=subject, problem=problem.words, text=text)
    return _Verdict("invalid-arguments", "error", description, cause)


def _judge_answer(text: str) -> _Verdict:
    if not (problem := json_problem(text, plural=False)):
        words = "the quoted output is valid JSON, so the client's parser failed on valid output"
        return _Verdict("invalid-output", "note", Message(words), Cause.CLIENT)
    if is_shortened(text):
        return _shortened("invalid-output")
    words = "the quoted output $problem: $text"
    if text.startswith("<"):
        words += " (if that is reasoning or a call, the server needs a parser for it)"
    return _Verdict("invalid-output", "error", message(words, problem=problem.words, text=text))


def _shortened(rule: str) -> _Verdict:
    words = 'the quoted output is shortened with "...", so it cannot be judged: get all of it'
    return _Verdict(rule, "note", Message(words))
