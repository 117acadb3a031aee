"""Judges what a model wrote: plain output, or the output that an error message quotes.

No server has parsed this text, so nothing in it can be lost or leaked. The question is whether its
markup is well formed. If it is, and a parser failed on it, then the parser is at fault.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator

from msgspec.structs import replace

from streamcheck.analysis.result import Analysis
from streamcheck.detect.quotations import Quotation, find_quotation
from streamcheck.detect.well_formed import Reading, read_markup
from streamcheck.model.arguments import is_shortened, json_object
from streamcheck.model.finding import Finding, Severity
from streamcheck.model.inputs import RawText
from streamcheck.model.message import Message, message
from streamcheck.model.output import Output
from streamcheck.model.stream import ChunkChoice, Stream
from streamcheck.rules import invalid_arguments, invalid_output, lost_call, wrong_arguments
from streamcheck.rules.json_problems import json_problem
from streamcheck.rules.marker_leak import stripped_markup
from streamcheck.rules.running import run_rules
from streamcheck.sources.raw import MAX_RAW_BYTES, read_raw
from streamcheck.wire.payloads import full_error_message
from streamcheck_parsers.boundary import CallDelta, Delta
from streamcheck_parsers.family_table import FamilyTable

_FINDING_FOR_FLAW: dict[str, tuple[str, Severity]] = {
    "call syntax": ("invalid-arguments", "error"),
    "call markers": ("lost-call", "warning"),
    "no section": ("lost-call", "warning"),
    "stray marker": ("marker-leak", "warning"),
    "open reasoning": ("misrouted-text", "warning"),
}
_MOST_QUOTATIONS = 4
_LINE_LEFT_OUT = re.compile(r"^\s*[(\[]?(?:\.\.\.|…)[)\]]?\s*$", re.MULTILINE)
_PARSER_FAILED = ", so the parser failed on valid output, unless the request has no such tool"


def judge_plain_output(analysis: Analysis, raw: RawText) -> Analysis:
    """For plain output, make the reference parser's reading the reply, and report its flaws."""
    evidence, last_chunk = analysis.result.evidence[0], len(raw.generation.token_ids)
    if not (reading := _read(raw)):
        result = run_rules([invalid_output.RULE], {0: evidence})
        return replace(analysis, result=result.with_findings(stripped_markup(evidence)))

    def chunk_at(offset: int) -> int:
        return min(bisect_right(raw.generation.decoded.ends, offset) + 1, last_chunk)

    deltas = [ChunkChoice(1, 0, Delta(reading.reasoning, reading.content))]
    for index, call in enumerate(reading.calls):
        whole = CallDelta(index, f"call_{index}", call.name, call.arguments)
        deltas.append(ChunkChoice(chunk_at(call.start), 0, Delta(tool_calls=(whole,))))
    finish_reason = "tool_calls" if reading.calls else "stop"
    deltas.append(ChunkChoice(last_chunk, 0, Delta(), finish_reason=finish_reason))
    evidence = replace(evidence, output=Output(0, deltas))
    rules = [invalid_arguments.RULE, invalid_output.RULE]
    result = run_rules(
        [*rules, wrong_arguments.RULE] if raw.request.tools else rules, {0: evidence}
    )
    flaws = [
        Finding(*_FINDING_FOR_FLAW[kind], chunk_at(offset), description)
        for kind, offset, description in reading.flaws
    ]
    flaws += stripped_markup(evidence)
    return replace(analysis, result=result.with_findings(flaws), reading=reading)


def _read(raw: RawText) -> Reading | None:
    if not raw.family:
        return None
    return read_markup(raw.reply_text, raw.family, raw.generation.prompt.text, raw.request.body)


def findings_on_quotations(stream: Stream, families: FamilyTable) -> list[Finding]:
    """Judge the output that each of a stream's errors quotes."""
    errors = [chunk for chunk in stream.problem_chunks if chunk.error][:_MOST_QUOTATIONS]
    return [
        Finding(rule, severity, chunk.number, description)
        for chunk in errors
        if (quotation := find_quotation(full_error_message(chunk.raw)[:MAX_RAW_BYTES]))
        for rule, severity, description in _judge(quotation, stream, families)
    ]


_Verdict = tuple[str, Severity, Message]


def _judge(quotation: Quotation, stream: Stream, families: FamilyTable) -> Iterator[_Verdict]:
    text = quotation.text
    if quotation.is_arguments or text.startswith(("{", "[{")):
        subject = Message("the quoted arguments" if quotation.is_arguments else "the quoted call")
        yield _judge_json(text, subject, plural=quotation.is_arguments)
        return
    raw = read_raw(text, stream.source, stream.request, None, (), families)
    reading = _read(raw)
    if not (reading and (reading.calls or reading.flaws)):
        words = "the quoted output has no call in a known format, so it cannot be judged: $text"
        yield lost_call.RULE.name, "note", message(words, text=text)
        return
    # A parser may quote a call without the markers that it has already removed.
    has_section = reading.call_format and reading.call_format.section_end in text
    flaws = [f for f in reading.flaws if has_section or f.kind != "no section"]
    broken = [call for call in reading.calls if json_object(call.arguments) is None]
    if (flaws or broken) and _LINE_LEFT_OUT.search(text):
        words = "the quoted output is shortened, so it cannot be judged: paste all of it"
        yield lost_call.RULE.name, "note", Message(words)
        return
    for call in broken:
        subject = message("the quoted arguments of $name", name=call.name)
        yield _judge_json(call.arguments.strip() or text[call.start :], subject, plural=True)
    for kind, _, description in flaws:
        malformed = message("the model's output is malformed: $flaw", flaw=description)
        yield _FINDING_FOR_FLAW[kind][0], "error", malformed
    if not (flaws or broken):
        words = "the quoted call to $name is well formed" + _PARSER_FAILED
        yield lost_call.RULE.name, "error", message(words, name=reading.calls[0].name)


def _judge_json(text: str, subject: Message, *, plural: bool) -> _Verdict:
    be = "are" if plural else "is"
    if not (problem := json_problem(text, plural=plural)):
        words = f"$subject {be} valid JSON{_PARSER_FAILED}: $text"
        return lost_call.RULE.name, "error", message(words, subject=subject, text=text)
    if is_shortened(text):
        words = f'$subject {be} shortened with "...", and valid up to there: paste all of the error'
        return invalid_arguments.RULE.name, "note", message(words, subject=subject)
    if text.startswith("<") and subject.template == "the quoted arguments":
        cause = "the model wrote tags, so the server needs the tool parser for that format"
    else:
        cause = "the model's output is malformed, or was truncated before it reached this parser"
    words = f"$subject $problem: $text ({cause})"
    description = message(words, subject=subject, problem=problem.words, text=text)
    return invalid_arguments.RULE.name, "error", description
