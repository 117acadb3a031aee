"""Judges plain model output.

No server has parsed this text, so nothing in it can be lost or leaked. The question is whether its
markup is well formed.
"""

from bisect import bisect_right

from msgspec.structs import replace

from streamcheck.analysis.result import Analysis
from streamcheck.detect.well_formed import Reading, read_markup
from streamcheck.model.finding import Finding, Severity
from streamcheck.model.inputs import RawText
from streamcheck.model.output import Output
from streamcheck.model.stream import ChunkChoice
from streamcheck.rules import invalid_arguments, invalid_output, wrong_arguments
from streamcheck.rules.marker_leak import stripped_markup
from streamcheck.rules.running import run_rules
from streamcheck_parsers.boundary import CallDelta, Delta

FINDING_FOR_FLAW: dict[str, tuple[str, Severity]] = {
    "call syntax": ("invalid-arguments", "error"),
    "call markers": ("lost-call", "warning"),
    "no section": ("lost-call", "warning"),
    "stray marker": ("marker-leak", "warning"),
    "open reasoning": ("misrouted-text", "warning"),
}


def judge_plain_output(analysis: Analysis, raw: RawText) -> Analysis:
    """For plain output, make the reference parser's reading the reply, and report its flaws."""
    evidence, last_chunk = analysis.result.evidence[0], len(raw.generation.token_ids)
    if not (reading := reading_of(raw)):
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
    # A rule that only lacks a diff gives no reason: plain output has nothing to be compared with.
    result = replace(result, skipped=[skip for skip in result.skipped if str(skip.reason)])
    flaws = [
        Finding(*FINDING_FOR_FLAW[kind], chunk_at(offset), description)
        for kind, offset, description in reading.flaws
    ]
    flaws += stripped_markup(evidence)
    return replace(analysis, result=result.with_findings(flaws), reading=reading)


def reading_of(raw: RawText) -> Reading | None:
    if not raw.family:
        return None
    return read_markup(raw.reply_text, raw.family, raw.generation.prompt.text, raw.request.body)
