"""Advice on what the model itself generated."""

from collections.abc import Iterator, Sequence

from streamcheck.detect.server import LLAMA_CPP, SGLANG, VLLM
from streamcheck.diagnosis.advice.common import Advice, fix, report_it
from streamcheck.diagnosis.advice.parsers import without_hold_back
from streamcheck.diagnosis.case import Case
from streamcheck.model.diagnosis import Fix
from streamcheck.model.finding import Finding
from streamcheck.model.message import Message, message
from streamcheck.rules import RULES, wrong_arguments


def wrote_it(case: Case, findings: Sequence[Finding]) -> Advice:
    cause = Message("The model generated it that way, so no parser could have done better.")
    return Advice("model", cause, list(_against_the_model(case, findings)))


def model_or_parser(case: Case, findings: Sequence[Finding]) -> Advice:
    text = "Either the model generated it that way, or $owner parser damaged it."
    if case.server.is_hosted:
        tell = "To tell which, compare it with the non-streamed reply: $command"
    else:
        tell = "To tell which, record the tokens: $command"
    fixes = [fix(tell, command=case.capture_again("--twin"))]
    if case.may_hold_text_back and case.server.name == VLLM:
        text += " A stop string often makes vLLM's parsers do that."
        fixes += without_hold_back(case)
    elif case.may_hold_text_back:
        remove = "Try it without the stop string, which breaks some servers' parsers."
        fixes.append(fix(remove, request={"stop": None}))
    fixes += _against_the_model(case, findings)
    fixes += [report_it(case)] if case.server.is_hosted else []
    return Advice("unknown", message(text, owner=case.owner), fixes)


def thinking_not_off(case: Case, findings: Sequence[Finding]) -> Advice:
    cause = "The model reasoned although its prompt turns thinking off, so the parser was not used."
    text = "Leave thinking on, so that the parser separates it. Replies then take longer."
    on = {"chat_template_kwargs": None, "reasoning_effort": None}
    return Advice("model", Message(cause), [fix(text, request=on)])


def _against_the_model(case: Case, findings: Sequence[Finding]) -> Iterator[Fix]:
    request = case.evidence.request
    is_about_calls = any(RULES[finding.rule].is_about_calls for finding in findings)
    has_grammars = case.server.name in (VLLM, SGLANG, LLAMA_CPP)
    has_tag_in_value = any(map(wrong_arguments.is_about_tag_in_value, findings))
    if (
        is_about_calls
        and has_grammars
        and not has_tag_in_value
        and request.allows_calls
        and not request.forces_call
    ):
        text = (
            'Send "tool_choice": "required", so that a grammar keeps the call to its schema. '
            "The model then cannot answer in text."
        )
        yield fix(text, request={"tool_choice": "required"})
    if is_about_calls:
        yield fix("Have the client send the error back as the tool's result, so the model retries.")
    else:
        has_markup = any(finding.rule != "extra-text" for finding in findings)
        what = "the markup" if has_markup else "the extra text"
        yield fix(
            "Check that the server uses the model's own chat template, and the sampling settings "
            f"of its model card. Until then, remove {what} in the client."
            if not case.server.is_hosted
            else f"Remove {what} in the client, also before it sends the reply back."
        )
