"""Decides the cause of each finding, with more evidence than its own rule looked at."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

from streamcheck.detect.server import LLAMA_CPP, OLLAMA, SGLANG, VLLM
from streamcheck.diagnosis.case import Case, is_about_final_event
from streamcheck.diagnosis.history import find_leak
from streamcheck.diff.expected import Label
from streamcheck.model.cause import Cause
from streamcheck.model.finding import Finding
from streamcheck.rules import RULES, aborted, lost_call, marker_leak, twin_mismatch, wrong_arguments
from streamcheck.rules.marker_search import marker_of, use_of

_FROM_BAD_PROMPT = (Cause.MODEL, Cause.MODEL_OR_PARSER, Cause.THINKING_NOT_OFF)
_PARSER_MISSING = (Cause.NO_REASONING_PARSER, Cause.NO_TOOL_PARSER)
_EXPLAINS_OTHERS = (
    Cause.WRONG_TOOL_PARSER,
    Cause.HOLD_BACK,
    Cause.SHARED_STEP,
    Cause.CALL_IN_REASONING,
    Cause.ALL_AS_REASONING,
)
"""Once one of these has put a parser in the wrong state, its other faults follow from that."""
_MAY_FOLLOW = (Cause.PARSER, Cause.MODEL_OR_PARSER)
_FOLLOWERS = {
    Cause.HOLD_BACK: (Cause.SHARED_STEP,),
    Cause.CALL_IN_REASONING: (Cause.ALL_AS_REASONING,),
}
_REFUSAL_OF_TOOLS = re.compile(
    r"requires --(enable-auto-tool-choice|tool-call-parser|jinja)|:\S+ does not support tools"
)
"""vLLM's words, llama.cpp's, and Ollama's after the model's name and tag."""


def group_by_cause(case: Case, findings: Sequence[Finding]) -> dict[Cause, list[Finding]]:
    """Group one choice's findings. A note counts only if its rule has given it a cause."""
    groups: dict[Cause, list[Finding]] = defaultdict(list)
    side_effects = []
    for finding in (each for each in findings if each.severity != "note" or each.cause):
        cause = _cause_of(case, finding)
        if explanations := _may_be_side_effect_of(finding, cause):
            side_effects.append((finding, cause, explanations))
        else:
            groups[cause].append(finding)
    if main := next((cause for cause in _EXPLAINS_OTHERS if cause in groups), None):
        followers = [*_MAY_FOLLOW, *_FOLLOWERS.get(main, ())]
        groups[main] += [finding for cause in followers for finding in groups.pop(cause, ())]
    elif Cause.PARSER in groups:
        groups[Cause.PARSER] += groups.pop(Cause.MODEL_OR_PARSER, ())
    # A parser's fault goes first, since it may explain the other side effects.
    for finding, cause, explanations in sorted(side_effects, key=lambda e: e[1] != Cause.PARSER):
        # An error event is explained only by what was found in that same event.
        found = (
            each
            for each in explanations
            for other in groups.get(each, ())
            if cause is not Cause.SERVER_ERROR or other.chunk == finding.chunk
        )
        groups[next(found, cause)].append(finding)
    return dict(groups)


def _may_be_side_effect_of(finding: Finding, cause: Cause) -> Sequence[Cause]:
    """Return the causes that would explain this finding too, if the reply has one of them."""
    damage = (*_EXPLAINS_OTHERS, *_MAY_FOLLOW, *_PARSER_MISSING, Cause.STOP_STRING)
    if cause is Cause.NOT_CONSTRAINED:
        return damage
    if cause is Cause.SERVER_ERROR:  # Its message quoted the output, which has been judged.
        return (Cause.PARSER, Cause.MODEL, Cause.CLIENT, Cause.NO_TOOL_PARSER)
    is_dropped_call = finding.rule == "finish-reason" and finding.cause is Cause.PARSER
    if is_dropped_call or finding.rule == twin_mismatch.RULE.name:
        return (*damage, Cause.MODEL, Cause.HISTORY, Cause.TEXT_AFTER_CALL)
    return ()


def _cause_of(case: Case, finding: Finding) -> Cause:
    cause, evidence = finding.cause or RULES[finding.rule].cause, case.evidence
    if not evidence.loaded:  # Plain output has been through no server.
        return cause if cause in _PARSER_MISSING else Cause.MODEL
    if cause in (*_FROM_BAD_PROMPT, Cause.NO_REASONING_PARSER):
        leak = find_leak(evidence.request, case.family_of([finding]))
        is_about_markup = finding.rule != wrong_arguments.RULE.name
        if leak and is_about_markup and (leak.was_parsed or cause in _FROM_BAD_PROMPT):
            return Cause.HISTORY
    if cause is Cause.MODEL and finding.rule == "marker-leak" and not _has_prompt(case):
        return Cause.MODEL_OR_PARSER  # The prompt may have opened what this marker closes.
    if cause is Cause.SERVER_ERROR and _REFUSAL_OF_TOOLS.search(aborted.server_message(finding)):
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
    if cause is Cause.PARSER and _sent_call_as_reasoning(case, finding):
        return Cause.CALL_IN_REASONING
    if cause is Cause.PARSER and _sent_answer_as_reasoning(case, finding):
        return Cause.ALL_AS_REASONING
    has_proof = evidence.diff or case.twin or is_about_final_event(finding)
    is_unproven = finding.severity == "warning" and not has_proof
    return Cause.MODEL_OR_PARSER if cause is Cause.PARSER and is_unproven else cause


def _has_prompt(case: Case) -> bool:
    return bool(case.evidence.steps and case.evidence.steps.generation.prompt.text)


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
    # These two work from a template, and can fail on a single call. So it takes more evidence.
    may_parse_nothing = case.server.name in (LLAMA_CPP, OLLAMA) and (
        case.twin or _has_raw_reasoning(case)
    )
    if (
        not (diff and (has_named_parsers or may_parse_nothing))
        or finding.rule != lost_call.RULE.name
    ):
        return False
    was_reasoning = any(match.channel == "reasoning" for match in diff.sent(Label.CALL))
    if _knows_the_format(case) or was_reasoning or evidence.request.forces_call:
        return False
    if case.twin:
        return not case.twin.calls
    start = min((call.start for call in diff.missing_calls), default=0)
    return not any(desync.end > start for desync in diff.desyncs)


def _has_raw_reasoning(case: Case) -> bool:
    family, content = case.evidence.config.family, case.evidence.output.content
    return bool(family and any(each.end_marker in content for each in family.reasoning))


def _knows_the_format(case: Case) -> bool:
    """Say whether the tool parser found a call in any of the stream's choices."""
    stream = case.evidence.stream
    deltas = chain.from_iterable(stream.by_choice.values()) if stream else ()
    return any(each.delta.tool_calls or each.finish_reason == "tool_calls" for each in deltas)


def _sent_call_as_reasoning(case: Case, finding: Finding) -> bool:
    diff, family = case.evidence.diff, case.evidence.config.family
    if diff:
        is_lost = finding.rule == lost_call.RULE.name
        return is_lost and any(match.channel == "reasoning" for match in diff.sent(Label.CALL))
    marker = marker_of(finding) if finding.channel == "reasoning" else None
    return bool(family and marker and use_of(family, marker) == "calls")


def _cause_in_steps(case: Case, finding: Finding) -> Cause | None:
    diff = case.evidence.diff
    if case.server.is_hosted:  # A provider's chunks say nothing of its parser's steps.
        return None
    if not diff:
        # Without tokens, part of a marker is what a stop string's hold-back typically leaves.
        is_torn = marker_leak.is_about_partial_marker(finding)
        is_typical = is_torn or (case.server.name == VLLM and finding.severity == "error")
        is_leak = finding.rule == "marker-leak"
        return Cause.HOLD_BACK if is_leak and is_typical and case.may_hold_text_back else None
    if finding.rule == wrong_arguments.RULE.name:
        return None  # Every call has a desync somewhere, and most wrong values have other causes.
    if not (desync := case.desync_at(finding.cause_chunk or finding.chunk)):
        return None
    return Cause.HOLD_BACK if desync.text_lags and diff.steps.hold_back else Cause.SHARED_STEP


def _sent_answer_as_reasoning(case: Case, finding: Finding) -> bool:
    output = case.evidence.output
    is_misrouted = finding.rule == "misrouted-text" and finding.channel == "content"
    return is_misrouted and not (output.content.strip() or output.calls)
