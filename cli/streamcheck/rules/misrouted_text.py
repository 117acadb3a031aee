"""The rule for text that arrived in the wrong channel."""

from streamcheck.model.arguments import json_object
from streamcheck.model.cause import Cause
from streamcheck.model.message import message
from streamcheck.rules.evidence import Evidence
from streamcheck.rules.rule import Results, Rule


def check(evidence: Evidence) -> Results:
    diff = evidence.diff
    if not diff:
        yield RULE.skipped(evidence.no_diff_reason)
        yield from _all_sent_as_reasoning(evidence)
        return
    for match in diff.misrouted:
        text = f'{match.span.channel} "$text" was sent as {match.channel}'
        if match.channel == "reasoning" and evidence.request.turns_thinking_off:
            text += ": the parser missed that the request turns thinking off"
        yield RULE.error(
            evidence.output.channels[match.channel].chunk_at(match.sent_start),
            message(text, text=diff.text(match)),
            channel=match.span.channel,
            span=(match.start, match.end),
            cause_chunk=diff.cause_chunk(match.start, match.end),
        )


def _all_sent_as_reasoning(evidence: Evidence) -> Results:
    output, request = evidence.output, evidence.request
    may_have_stopped = output.stop_reason or request.stop_strings  # That is for `stop-string`.
    if not evidence.has_only_reasoning or may_have_stopped or evidence.steps:
        return
    chunk, text = output.channels["reasoning"].chunks[0], "the whole reply was sent as reasoning"
    if request.turns_thinking_off:
        cause = "the parser missed that thinking is turned off"
        yield RULE.error(chunk, f"{text}: {cause}", channel="content", cause=Cause.ALL_AS_REASONING)
    elif request.json_output and json_object(output.reasoning) is not None:
        cause = "the parser waits for the reasoning to close, which response_format rules out"
        yield RULE.error(chunk, f"{text}: {cause}", channel="content", cause=Cause.ALL_AS_REASONING)
    else:
        cause = "the parser assumes that every reply starts in the reasoning, or missed its end"
        text = f"{text}, and there is no answer: probably {cause}"
        yield RULE.warning(chunk, text, channel="content", cause=Cause.ALL_AS_REASONING)


RULE = Rule(
    "misrouted-text",
    "Generated text arrived in the wrong channel.",
    """\
It is an error when reasoning is sent as content, or content as reasoning. A parser that switches
channel on a token ID does the first whenever the text lags the IDs. A parser that assumes that
every reply starts in the reasoning does the second when thinking is turned off.

If the tokens are not known, the rule fires when a reply finishes with `stop` and has only
reasoning. That is an error if the request turned thinking off, or if it asked for JSON and the
reasoning is that JSON. Otherwise it is a warning.""",
    check,
    symptom="text is in the wrong channel",
    needs_whole_stream=True,
)
