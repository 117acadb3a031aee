"""Decides the cause of each finding, with more evidence than its own rule looked at."""

import re
from collections import defaultdict
from collections.abc import Sequence

from streamcheck.detect.server import SGLANG, VLLM
from streamcheck.diagnosis.case import Case
from streamcheck.diagnosis.history import find_leak
from streamcheck.diff.expected import Label
from streamcheck.model.cause import Cause
from streamcheck.model.finding import Finding
from streamcheck.rules import RULES, lost_call, twin_mismatch, wrong_arguments

_FROM_BAD_PROMPT = (Cause.MODEL, Cause.MODEL_OR_PARSER, Cause.THINKING_NOT_OFF)
_PARSER_MISSING = (Cause.NO_REASONING_PARSER, Cause.NO_TOOL_PARSER)
_EXPLAINS_OTHERS = (
    Cause.WRONG_TOOL_PARSER,
    Cause.HOLD_BACK,
    Cause.SHARED_STEP,
    Cause.ALL_AS_REASONING,
)
"""Once one of these has put a parser in the wrong state, its other faults follow from that."""
_MAY_FOLLOW = (Cause.PARSER, Cause.MODEL_OR_PARSER)
_REFUSAL_OF_TOOLS = re.compile(r"requires --(enable-auto-tool-choice|tool-call-parser|jinja)")
"""vLLM's words, and llama.cpp's."""


def group_by_cause(case: Case, findings: Sequence[Finding]) -> dict[Cause, list[Finding]]:
    """Group one choice's findings. A note counts only if its rule has given it a cause."""
    groups: dict[Cause, list[Finding]] = defaultdict(list)
    side_effects = []
    for finding in findings:
        if finding.severity != "note" or finding.cause:
            is_side_effect = finding.rule == twin_mismatch.RULE.name or (
                _rules_cause(finding) is Cause.NOT_CONSTRAINED or _is_dropped_calls_finish(finding)
            )
            if is_side_effect:
                side_effects.append(finding)
            else:
                groups[_cause_of(case, finding)].append(finding)
    if main := next((cause for cause in _EXPLAINS_OTHERS if cause in groups), None):
        for cause in _MAY_FOLLOW:
            groups[main] += groups.pop(cause, ())
        groups[main] += groups.pop(Cause.SHARED_STEP, ()) if main is Cause.HOLD_BACK else ()
    elif Cause.PARSER in groups:
        groups[Cause.PARSER] += groups.pop(Cause.MODEL_OR_PARSER, ())
    for finding in side_effects:
        explains = [*_EXPLAINS_OTHERS, *_MAY_FOLLOW, *_PARSER_MISSING, Cause.STOP_STRING]
        if _rules_cause(finding) is not Cause.NOT_CONSTRAINED:
            explains += (Cause.MODEL, Cause.HISTORY, Cause.TEXT_AFTER_CALL)
        own = next((cause for cause in explains if cause in groups), None)
        groups[own or _cause_of(case, finding)].append(finding)
    return dict(groups)


def _rules_cause(finding: Finding) -> Cause:
    return finding.cause or RULES[finding.rule].cause


def _is_dropped_calls_finish(finding: Finding) -> bool:
    return finding.rule == "finish-reason" and finding.cause is Cause.PARSER


def _cause_of(case: Case, finding: Finding) -> Cause:
    cause, evidence = _rules_cause(finding), case.evidence
    if not evidence.loaded:  # Plain output has been through no server.
        return cause if cause in _PARSER_MISSING else Cause.MODEL
    if cause in (*_FROM_BAD_PROMPT, Cause.NO_REASONING_PARSER):
        leak = find_leak(evidence.request, case.family_of([finding]))
        if leak and (leak.was_parsed or cause in _FROM_BAD_PROMPT):
            return Cause.HISTORY
    if cause is Cause.SERVER_ERROR and _REFUSAL_OF_TOOLS.search(finding.message):
        return Cause.NO_TOOL_PARSER
    may_be_merged = cause is Cause.NO_REASONING_PARSER and case.may_have_gateway
    if cause in _PARSER_MISSING and _twin_was_parsed(case, cause) and not may_be_merged:
        cause = Cause.PARSER
    if cause is Cause.NO_TOOL_PARSER and _would_refuse_without_parser(case):
        return Cause.WRONG_TOOL_PARSER
    if cause is Cause.PARSER and _has_wrong_tool_parser(case, finding):
        return Cause.WRONG_TOOL_PARSER
    if cause is Cause.PARSER and (by_steps := _cause_in_steps(case, finding)):
        return by_steps
    if cause is Cause.PARSER and _sent_answer_as_reasoning(case, finding):
        return Cause.ALL_AS_REASONING
    return cause


def _would_refuse_without_parser(case: Case) -> bool:
    """vLLM refuses a request with tools if it has no tool parser, except in the Responses API."""
    evidence = case.evidence
    is_checked = case.server.name == VLLM and evidence.dialect != "responses"
    return is_checked and evidence.request.allows_calls


def _twin_was_parsed(case: Case, cause: Cause) -> bool:
    twin = case.twin
    return bool(twin and (twin.reasoning if cause is Cause.NO_REASONING_PARSER else twin.calls))


def _has_wrong_tool_parser(case: Case, finding: Finding) -> bool:
    """A parser for another format finds none of the calls, however the tokens are divided."""
    evidence, diff = case.evidence, case.evidence.diff
    has_named_parsers = case.server.name in (VLLM, SGLANG, None) and not case.parsers_are_given
    if not (diff and has_named_parsers) or finding.rule != lost_call.RULE.name:
        return False
    was_reasoning = any(match.channel == "reasoning" for match in diff.sent(Label.CALL))
    if evidence.output.calls or was_reasoning or evidence.request.forces_call:
        return False
    if case.twin:
        return not case.twin.calls
    start = min((call.start for call in diff.missing_calls), default=0)
    return not any(desync.end > start for desync in diff.desyncs)


def _cause_in_steps(case: Case, finding: Finding) -> Cause | None:
    diff = case.evidence.diff
    if not diff:
        # Without tokens, part of a marker is what a stop string's hold-back typically leaves.
        is_torn = "text" in dict(finding.description.quoted) and finding.rule == "marker-leak"
        return Cause.HOLD_BACK if is_torn and case.may_hold_text_back else None
    if finding.rule == wrong_arguments.RULE.name:
        return None  # Every call has a desync somewhere, and most wrong values have other causes.
    if not (desync := case.desync_at(finding.cause_chunk or finding.chunk)):
        return None
    return Cause.HOLD_BACK if desync.text_lags and diff.steps.hold_back else Cause.SHARED_STEP


def _sent_answer_as_reasoning(case: Case, finding: Finding) -> bool:
    output = case.evidence.output
    is_misrouted = finding.rule == "misrouted-text" and finding.channel == "content"
    return is_misrouted and not (output.content.strip() or output.calls)
