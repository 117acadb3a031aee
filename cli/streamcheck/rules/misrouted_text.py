from streamcheck.judge.evidence import Evidence
from streamcheck.model.wording import quote
from streamcheck.rules.rule import Hit, Rule, Skip, Verdicts


def check(evidence: Evidence) -> Verdicts:
    account = evidence.account
    if not account:
        yield Skip(evidence.gap)
        return
    for match in account.misrouted:
        chunk = evidence.reply.tracks[match.channel].chunk_at(match.at)
        message = f"{match.span.channel} {quote(account.text(match))} was sent as {match.channel}"
        if match.channel == "reasoning" and evidence.request.turns_thinking_off:
            message += ": the parser missed that the request turns thinking off"
        yield Hit("error", chunk, message, evidence.cause(match.start, match.end), at=match.start)


RULE = Rule(
    "misrouted-text",
    "Generated text arrived in the wrong channel.",
    """\
An error when reasoning is sent as content, or content as reasoning. A parser that switches channel
on a token ID does the first whenever text lags. One that takes every reply to start in the
reasoning does the second when thinking is turned off.""",
    check,
)
