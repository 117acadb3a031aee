"""The rule for a stop string that was sent, or that ended the reply before its answer."""

from streamcheck.diff.expected import Label
from streamcheck.diff.reply_diff import ReplyDiff
from streamcheck.model.cause import Cause
from streamcheck.model.message import message
from streamcheck.rules.evidence import NO_REQUEST, Evidence
from streamcheck.rules.rule import Results, Rule

_LEFT_EMPTY = 'the stop string "$stop" matched before any text was sent, so the reply is empty'


def check(evidence: Evidence) -> Results:
    if not evidence.request.known:
        yield RULE.skipped(NO_REQUEST)
    if evidence.diff:
        yield from _with_tokens(evidence, evidence.diff)
    else:
        yield from _without_tokens(evidence)


def _with_tokens(evidence: Evidence, diff: ReplyDiff) -> Results:
    if not (stop := diff.steps.stop):
        return
    if sent := diff.sent(Label.AFTER_STOP):
        channel = sent[0].channel
        chunk = evidence.output.channels[channel].chunk_at(sent[0].sent_start)
        text = '"$text" was sent, although the stop string "$stop" had matched'
        leaked = "".join(map(diff.text, sent))
        description = message(text, text=leaked, stop=stop.text)
        yield RULE.error(chunk, description, channel=channel, cause=Cause.STOP_NOT_APPLIED)
        return
    if evidence.output.is_empty and not diff.missing_text and not diff.missing_calls:
        yield RULE.warning(evidence.output.last_chunk, message(_LEFT_EMPTY, stop=stop.text))
        return
    closers = {each.end_marker for each in evidence.config.reasoning}
    markers = (diff.text(span) for span in diff.expected.spans if span.label is Label.MARKER)
    if closers.isdisjoint(markers):
        yield from _matched_in_reasoning(evidence, stop.text)


def _without_tokens(evidence: Evidence) -> Results:
    output, request = evidence.output, evidence.request
    matched = output.stop_string
    if not request.includes_stop and not request.number("min_tokens"):
        # Messages names the stop string that matched, and has no way to ask for it in the output.
        stops = [matched] if matched and evidence.dialect == "messages" else request.stop_strings
        # Some servers look for stop strings only in the content, so the reasoning is not searched.
        if found := [(at, stop) for stop in stops if (at := output.content.find(stop)) >= 0]:
            at, stop = min(found)
            sent = message('the stop string "$stop" was sent as content', stop=stop)
            chunk = output.channels["content"].chunk_at(at)
            yield RULE.error(chunk, sent, channel="content", cause=Cause.STOP_NOT_APPLIED)
    if matched and output.reasoning:
        yield from _matched_in_reasoning(evidence, matched)
    elif matched and _stopped_empty(evidence):
        yield RULE.warning(output.last_chunk, message(_LEFT_EMPTY, stop=matched))
    elif request.stop_strings and _may_be_stop_string(evidence):
        quoted = {f"stop{n}": stop for n, stop in enumerate(request.stop_strings[:3])}
        guess = "probably the stop string " + " or ".join(f'"${name}"' for name in quoted)
        if evidence.has_only_reasoning:
            text = f"there is no answer: {guess} matched inside the reasoning"
            yield RULE.warning(output.last_chunk, message(text, **quoted))
        elif _stopped_empty(evidence):
            text = f"the reply is empty: {guess} matched before any text was sent"
            yield RULE.warning(output.last_chunk, message(text, **quoted))


def _may_be_stop_string(evidence: Evidence) -> bool:
    """Say whether a stop string can have ended a reply for which the server names none."""
    output = evidence.output
    is_ruled_out = output.stop_reason is not None or (
        evidence.has_exact_tokens and evidence.steps and not evidence.steps.stop
    )
    return not (is_ruled_out or evidence.has_failed)


def _stopped_empty(evidence: Evidence) -> bool:
    output, may_have_more = evidence.output, evidence.is_excerpt or evidence.has_other_output
    return output.finish_reason == "stop" and output.is_empty and not may_have_more


def _matched_in_reasoning(evidence: Evidence, stop: str) -> Results:
    output = evidence.output
    if output.reasoning and not (output.content.strip() or output.calls):
        text = 'the stop string "$stop" matched inside the reasoning, so there is no answer'
        yield RULE.warning(output.last_chunk, message(text, stop=stop))


RULE = Rule(
    "stop-string",
    "The stop string or text after it was sent, or the stop string left no answer.",
    """\
It is an error when the client gets the stop string, or what follows it, without having asked for
that with `include_stop_str_in_output`.

It is a warning when the stop string matched inside the reasoning, and left the reply with no
answer. vLLM looks for stop strings in all of the generated text, so choose one that will not occur
in the reasoning. It is also a warning when the stop string left the reply wholly empty. That can
come from markup that the client never sees: "is" matches in the name of gpt-oss's `analysis`.""",
    check,
    symptom="the stop string was not applied as it should be",
    cause=Cause.STOP_STRING,
)
