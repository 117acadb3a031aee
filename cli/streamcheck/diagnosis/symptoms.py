"""Says in a few words what happened to the reply, for the first line of a diagnosis."""

from collections.abc import Sequence

from streamcheck.diagnosis.case import Case
from streamcheck.model.cause import Cause
from streamcheck.model.finding import SEVERITIES, Finding
from streamcheck.model.message import Message, message
from streamcheck.rules import RULES, invalid_arguments, marker_leak
from streamcheck.rules.marker_search import marker_of

_CHANNEL_NAMES = {"reasoning": "the reasoning", "content": "the answer", None: "a tool call"}
_BY_CAUSE = {
    Cause.NO_REASONING_PARSER: "the reasoning is in the answer",
    Cause.THINKING_NOT_OFF: "the reasoning is in the answer",
    Cause.NO_TOOL_PARSER: "a tool call arrived as text",
    Cause.CALL_WITHOUT_MARKER: "a tool call arrived as text",
    Cause.TOOLS_NOT_OFFERED: "a tool call arrived as text",
    Cause.ALL_AS_REASONING: "the whole reply was sent as reasoning",
    Cause.CALL_IN_REASONING: "a tool call was sent as reasoning",
    Cause.CLIENT: "the client failed on valid output",
    Cause.TEXT_AFTER_CALL: "the text after a tool call was lost",
    Cause.STOP_STRING: "a stop string ended the reply too early",
    Cause.TOKEN_LIMIT: "the reasoning used up the token limit",
    Cause.INCOMPLETE_COPY: "the stream has no end",
    Cause.SERVER_ERROR: "the server sent an error",
}
_MOST_TELLING = ("lost-call", "invalid-arguments", "lost-text", "marker-leak")
"""These are named first. What a client lacks matters more than what it has too much of."""


def summarise(cause: Cause, case: Case, findings: Sequence[Finding]) -> Message:
    """Name the two worst things that these findings show."""

    if cause is Cause.NO_TOOL_PARSER and findings[0].cause is Cause.SERVER_ERROR:
        return Message("the server refused a request with tools")
    if cause in _BY_CAUSE and cause is not Cause.SERVER_ERROR:
        return Message(_BY_CAUSE[cause])

    def rank(finding: Finding) -> tuple[int, int, bool]:
        order = (*_MOST_TELLING, finding.rule).index(finding.rule)
        return SEVERITIES.index(finding.severity), order, finding.channel != "content"

    ranked = sorted(findings, key=rank)
    by_rule: dict[str, Message] = {}
    for finding in ranked:
        if finding.severity == ranked[0].severity:
            by_rule.setdefault(finding.rule, _symptom(case, finding))
    first, *others = dict.fromkeys(by_rule.values())
    return message("$first, and $second", first=first, second=others[0]) if others else first


def _symptom(case: Case, finding: Finding) -> Message:
    where = _CHANNEL_NAMES[finding.channel]
    stream = case.evidence.stream
    if finding.cause is Cause.SERVER_ERROR and stream and stream.error_status:
        return Message(f"the request got HTTP {stream.error_status}")
    if finding.cause in _BY_CAUSE:
        return Message(_BY_CAUSE[finding.cause])
    match finding.rule:
        case "marker-leak" if finding.channel and (marker := marker_of(finding)):
            part = "part of " if marker_leak.is_about_partial_marker(finding) else ""
            return message(f"{part}$marker reached {where}", marker=marker)
        case "marker-leak":
            return Message(f"markup reached {where}")
        case "invalid-arguments" if invalid_arguments.is_about_empty_arguments(finding):
            return Message("a tool call has no arguments")
        case "lost-text" if finding.channel:
            return Message(f"{where} lost {_lost_part(case, finding)}")
        case "misrouted-text" if finding.channel:
            other = _CHANNEL_NAMES["content" if finding.channel == "reasoning" else "reasoning"]
            return Message(f"part of {where} is in {other}")
    return Message(RULES[finding.rule].symptom)


def _lost_part(case: Case, finding: Finding) -> str:
    diff = case.evidence.diff
    for span, start, end in diff.missing_text if diff else ():
        if (start, end) == finding.span and (start == span.start) != (end == span.end):
            return "its start" if start == span.start else "its end"
    return "some text"
