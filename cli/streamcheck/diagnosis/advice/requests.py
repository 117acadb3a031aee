"""Advice on the client, and on what it asked for."""

from collections.abc import Sequence

from streamcheck.diagnosis.advice.common import Advice, fix
from streamcheck.diagnosis.case import Case
from streamcheck.diagnosis.history import find_leak
from streamcheck.model.finding import Finding
from streamcheck.model.message import Message, message


def history(case: Case, findings: Sequence[Finding]) -> Advice:
    leak = find_leak(case.evidence.request, case.family_of(findings))
    assert leak
    text = (
        f"Message {leak.position} of the request is an earlier reply with $markup in its text. "
        "That garbles the prompt, and the model copies what it sees there."
    )
    fixes = [
        fix(f"Remove the markup from message {leak.position} of the history, or start anew."),
        fix("To find where it began, check the folder in which streamcheck proxy has every turn."),
    ]
    return Advice("request", message(text, markup=leak.markup), fixes)


def stop_string(case: Case, findings: Sequence[Finding]) -> Advice:
    evidence = case.evidence
    matched = evidence.steps.stop.text if evidence.steps and evidence.steps.stop else None
    matched = matched or evidence.output.stop_string
    which = 'The stop string "$stop"' if matched else "Probably a stop string"
    text = f"{which} matched before the model was done: it applies to reasoning and calls too."
    remove = (
        "Remove that stop string, and look for it in the client. The server then generates more."
    )
    others = [stop for stop in evidence.request.stop_strings if matched and stop != matched]
    fixes = [
        fix(remove, request={"stop": others or None}),
        fix("Choose a stop string that cannot occur in the reasoning or in a call."),
    ]
    return Advice("request", message(text, stop=matched or ""), fixes)


def token_limit(case: Case, findings: Sequence[Finding]) -> Advice:
    request = case.evidence.request
    cause = Message("The token limit counts the reasoning too, and it ran out before the answer.")
    field = "max_completion_tokens" if "max_completion_tokens" in request.body else "max_tokens"
    larger = {field: max(4 * request.max_tokens, 1024)} if request.max_tokens else None
    text = "Raise the token limit, or ask for less reasoning. A reply can then cost more."
    return Advice("request", cause, [fix(text, request=larger)])


def tools_not_offered(case: Case, findings: Sequence[Finding]) -> Advice:
    if case.evidence.request.tools:
        cause = 'The request has "tool_choice": "none", so the server does not look for calls.'
        text = 'Send "tool_choice": "auto", or leave the tools out so that the model sees none.'
        return Advice("request", Message(cause), [fix(text, request={"tool_choice": "auto"})])
    cause = "The request has no tools, so the server does not look for calls."
    text = 'Send the tools in "tools", and not only in the prompt.'
    return Advice("request", Message(cause), [fix(text)])


def client(case: Case, findings: Sequence[Finding]) -> Advice:
    cause = Message("The output is valid JSON, so the client wanted other JSON, or misread it.")
    text = "Compare the quoted output with the type that the client parses it into."
    return Advice("client", cause, [fix(text)])
