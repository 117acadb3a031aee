"""Runs a parser's own non-streaming path, and judges it by the same rules as its stream."""

from msgspec.structs import replace

from streamcheck.analysis.parser_io import output_of_run, parser_evidence
from streamcheck.engines.parser_under_test import ParserUnderTest
from streamcheck.model.finding import Finding
from streamcheck.model.intended import IntendedReply
from streamcheck.model.message import message
from streamcheck.rules import call_identity, desync, finish_reason, stall, twin_mismatch
from streamcheck.rules.evidence import Evidence, Sender
from streamcheck.rules.intended import judged_by_intent
from streamcheck.rules.running import rules_for, run_rules
from streamcheck_parsers.boundary import ParserContext

# These are about steps and deltas, or about what the server adds to its parser's result.
_NOT_FOR_A_WHOLE_REPLY = {each.RULE.name for each in (desync, stall, call_identity, finish_reason)}


def run_twin(
    parser: ParserUnderTest, context: ParserContext, streamed: Evidence
) -> Evidence | None:
    """Return the evidence on the non-streamed reply to the tokens of `streamed`.

    It is None if the parser has no such path, or if the reply never finished.
    """
    steps = streamed.steps
    if not steps or steps.finish_reason in (None, "abort", "error"):
        return None
    whole = steps.merged()
    if not (run := parser.runner.run_whole(context, whole.items[0])):
        return None
    return parser_evidence(
        output_of_run(run, whole, streamed.output.choice),
        whole,
        streamed.config,
        streamed.families,
        dialect=streamed.dialect,
        is_excerpt=streamed.is_excerpt,
    )


def twin_findings(
    streamed: Evidence, twin: Evidence, intended: IntendedReply | None
) -> list[Finding]:
    """Return how the non-streamed reply differs from the streamed one, and what is wrong with it.

    If the two are the same there is nothing, since the findings on the stream say it all.
    """
    crashes = streamed.output.crash or twin.output.crash
    differences = (
        [] if crashes else list(twin_mismatch.compare_parsed(streamed.output, twin.output))
    )
    if not (crashes or differences):
        return []
    rules = [rule for rule in rules_for(Sender.PARSER) if rule.name not in _NOT_FOR_A_WHOLE_REPLY]
    choice = twin.output.choice
    findings = [
        replace(each, description=message("without streaming, $what", what=each.description))
        for each in judged_by_intent(run_rules(rules, {choice: twin}).findings, twin, intended)
    ]
    if not (intended and intended.defect):  # Malformed output may be read in either way.
        findings += differences
    return [replace(f, choice=choice, cause_chunk=None, is_non_streaming=True) for f in findings]
