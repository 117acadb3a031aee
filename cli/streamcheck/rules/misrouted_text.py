from streamcheck.judge.evidence import Evidence
from streamcheck.judge.truth import json_object
from streamcheck.model.wording import quote
from streamcheck.rules.rule import Hit, Rule, Skip, Verdicts


def check(evidence: Evidence) -> Verdicts:
    account = evidence.account
    if not account:
        yield Skip(evidence.gap)
        yield from _no_answer(evidence)
        return
    for match in account.misrouted:
        chunk = evidence.reply.tracks[match.channel].chunk_at(match.at)
        message = f"{match.span.channel} {quote(account.text(match))} was sent as {match.channel}"
        if match.channel == "reasoning" and evidence.request.turns_thinking_off:
            message += ": the parser missed that the request turns thinking off"
        yield Hit("error", chunk, message, evidence.cause(match.start, match.end), at=match.start)


def _no_answer(evidence: Evidence) -> Verdicts:
    reply, request = evidence.reply, evidence.request
    stopped = reply.stop_reason or request.stops  # That is for stop-string.
    if not evidence.only_reasons or stopped or evidence.generation:
        return
    chunk, message = reply.tracks["reasoning"].chunks[0], "the whole reply was sent as reasoning"
    if request.turns_thinking_off:
        yield Hit("error", chunk, f"{message}: the parser missed that thinking is turned off")
    elif request.body.get("response_format") and json_object(reply.reasoning) is not None:
        cause = "under response_format the model cannot close the reasoning that the parser awaits"
        yield Hit("error", chunk, f"{message}: {cause}")
    else:
        cause = "the parser takes every reply to start in the reasoning, or missed its end"
        yield Hit("warning", chunk, f"{message}, and there is no answer: probably {cause}")


RULE = Rule(
    "misrouted-text",
    "Generated text arrived in the wrong channel.",
    """\
An error when reasoning is sent as content, or content as reasoning. A parser that switches channel
on a token ID does the first whenever text lags. One that takes every reply to start in the
reasoning does the second when thinking is turned off.

Without tokens, it fires when a reply that ended by itself is all reasoning: an error if the request
turned thinking off or asked for the JSON that the reasoning holds, and otherwise a warning.""",
    check,
)
