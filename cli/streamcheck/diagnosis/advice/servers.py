"""Advice on the rest of the server, and on what lies between it and the client."""

from collections.abc import Sequence

from streamcheck.diagnosis.advice.common import Advice, fix, past_the_gateway, report_it
from streamcheck.diagnosis.case import Case, is_about_final_event
from streamcheck.model.diagnosis import Fix, Layer
from streamcheck.model.finding import Finding
from streamcheck.model.message import Message, message
from streamcheck.rules.finish_reason import looks_truncated

_IN_THE_CLIENT = {
    "finish-reason": "In the client, go by the calls and the text that arrived, not by the finish.",
    "invalid-arguments": "In the client, read empty arguments as {}.",
    "call-identity": "In the client, start a new call at each new name, and make up a missing ID.",
}
_ONE_SOURCE_OF_IDS = "In the client, take a call and the ID for its result from the same event."
_FROM_TRUNCATION = ("finish-reason", "invalid-arguments")
_COUNT_THE_TOKENS = (
    "In the client, take a reply whose usage equals the token limit for truncated, and do not run "
    "its last call."
)
_Refusal = tuple[Layer, str, str]
"""The layer, the cause and the fix of an HTTP error."""
_BAD_REQUEST: _Refusal = (
    "request",
    "The server refused the request before it generated a reply.",
    "Change what the server's message names in the request.",
)
_REDIRECT: _Refusal = (
    "request",
    "The server sent the client to another address.",
    "Check the scheme and the path of the server's URL.",
)
_BAD_KEY: _Refusal = (
    "request",
    "The server did not accept the client's credentials for this request.",
    "Check the client's API key, and that it may use this model.",
)
_BY_STATUS: dict[int, _Refusal] = {
    401: _BAD_KEY,
    402: ("request", "The account has no credit for this request.", "Check its billing."),
    403: _BAD_KEY,
    404: (
        "request",
        "The server has no such model or endpoint.",
        "Check the model's name and the client's base URL.",
    ),
    408: ("unknown", "The request timed out.", "Send it again. If that fails, check the timeouts."),
    429: (
        "server",
        "The server is limiting the client's rate, or its quota is used up.",
        "Have the client wait and send the request again, or raise the limit.",
    ),
}


def not_constrained(case: Case, findings: Sequence[Finding]) -> Advice:
    field = "tool_choice" if findings[0].rule == "lost-call" else "the requested format"
    text = f"The server did not hold the model to {field}, or its parser then changed the text."
    retry = fix("Have the client check each reply, and ask again if it does not fit.")
    return _server_or_gateway(case, text, [retry])


def stop_not_applied(case: Case, findings: Sequence[Finding]) -> Advice:
    text = "The server sent text that it should have held back for the stop string."
    return _server_or_gateway(case, text, [fix("Cut the text at the stop string in the client.")])


def decoding(case: Case, findings: Sequence[Finding]) -> Advice:
    text = "The tokens were not decoded as one UTF-8 text, so characters were damaged."
    fixes = []
    if not case.server.is_hosted:
        fixes.append(fix("Check that the server has the tokenizer that came with the model."))
    unstreamed = 'Try "stream": false, which decodes the reply in one piece. The client then waits.'
    return _server_or_gateway(case, text, [*fixes, fix(unstreamed, request={"stream": False})])


def wire(case: Case, findings: Sequence[Finding]) -> Advice:
    text = "The code that turns the parser's deltas into this API's events breaks the API's rules."
    rules = dict.fromkeys(finding.rule for finding in findings)
    in_the_client = _IN_THE_CLIENT
    if "finish-reason" in rules and _hides_truncation(case):
        text = "The token limit truncated the reply, but the server reported an ordinary finish."
        in_the_client = in_the_client | dict.fromkeys(_FROM_TRUNCATION, _COUNT_THE_TOKENS)
    if any(each.rule == "call-identity" and is_about_final_event(each) for each in findings):
        in_the_client = in_the_client | {"call-identity": _ONE_SOURCE_OF_IDS}
    sentences = (in_the_client[rule] for rule in rules if rule in in_the_client)
    fixes = list(map(fix, dict.fromkeys(sentences)))
    if case.evidence.dialect in ("responses", "messages") and not case.server.is_hosted:
        fixes.insert(0, fix("Try /v1/chat/completions, whose events come from other code."))
    return _server_or_gateway(case, text, fixes)


def _hides_truncation(case: Case) -> bool:
    evidence = case.evidence
    ended_normally = evidence.output.finish_reason in ("stop", "tool_calls")
    return ended_normally and (evidence.hit_token_limit or looks_truncated(evidence))


def dropped_ids(case: Case, findings: Sequence[Finding]) -> Advice:
    text = "The server does not send one ID or logprob for each token, or it counts them wrongly."
    unstreamed = 'If you need every token, send "stream": false. The client then waits for all.'
    return _server_or_gateway(case, text, [fix(unstreamed, request={"stream": False})])


def error(case: Case, findings: Sequence[Finding]) -> Advice:
    stream = case.evidence.stream
    if stream and (status := stream.error_status) and status < 500:
        layer, why, what_to_do = _BY_STATUS.get(status, _REDIRECT if status < 400 else _BAD_REQUEST)
        return Advice(layer, Message(why), [fix(what_to_do)])
    if case.server.is_hosted:
        fixes = [fix("Send the request again. If the error stays, ask the provider about it.")]
    else:
        fixes = [fix("Look in $owner log for the error behind it.", owner=case.owner)]
    cause = Message("The server gave up on the request. Only its message and its log say why.")
    return Advice("server", cause, fixes)


def filtered(case: Case, findings: Sequence[Finding]) -> Advice:
    cause = Message("A refusal or a content filter ended the reply in the middle of a call.")
    return Advice("server", cause, [fix("Have the client read the finish before it runs a call.")])


def broke_off(case: Case, findings: Sequence[Finding]) -> Advice:
    cause = Message("Either the server failed, or something in front of it closed the connection.")
    if case.server.is_hosted:
        return Advice("unknown", cause, [fix("To tell which, send it again without any proxy.")])
    direct = case.capture_again(url="SERVER")
    fixes = [
        fix("To tell which, send the request straight to the server: $command", command=direct),
        fix("Look in $owner log, and at the timeouts of any proxy.", owner=case.owner),
    ]
    return Advice("unknown", cause, fixes)


def incomplete_copy(case: Case, findings: Sequence[Finding]) -> Advice:
    cause = Message("Either the stream broke off, or not all of it was saved.")
    tell = fix("To tell which, record the whole stream: $command", command=case.capture_again())
    return Advice("unknown", cause, [tell])


def _server_or_gateway(case: Case, text: str, fixes: Sequence[Fix]) -> Advice:
    """A gateway rewrites every chunk, so it can do anything that the server's API layer can."""
    if not case.may_have_gateway:
        return Advice("server", Message(text), [*fixes, report_it(case)])
    cause = message("$what That may be the doing of a gateway in front of it.", what=Message(text))
    return Advice("unknown", cause, [past_the_gateway(case), *fixes])
