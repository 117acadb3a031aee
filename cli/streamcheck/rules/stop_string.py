from streamcheck.judge.evidence import NO_REQUEST, Evidence
from streamcheck.judge.truth import Role
from streamcheck.model.wording import quote
from streamcheck.rules.rule import Hit, Rule, Skip, Verdicts


def check(evidence: Evidence) -> Verdicts:
    reply, request, account = evidence.reply, evidence.request, evidence.account
    if not request.known:
        yield Skip(NO_REQUEST)
    fired = reply.stop_reason if isinstance(reply.stop_reason, str) else None
    if account:
        stop = account.generation.stop
        fired = stop.text if stop else None
        if stop and (sent := account.sent(Role.STOPPED)):
            chunk = reply.tracks[sent[0].channel].chunk_at(sent[0].at)
            text = quote("".join(map(account.text, sent)))
            yield Hit("error", chunk, f"{text} was sent, though stop {quote(stop.text)} had fired")
            return
    elif not request.includes_stop and not request.number("min_tokens"):
        # Some servers look for stop strings in the answer alone, so the reasoning proves nothing.
        # Only Messages names the stop string and has no way to ask for it.
        stops = [fired] if fired and evidence.stream.dialect == "messages" else request.stops
        places = [(at, stop) for stop in stops if (at := reply.content.find(stop)) >= 0]
        if places:
            at, text = min(places)
            chunk = reply.tracks["content"].chunk_at(at)
            yield Hit("error", chunk, f"the stop string {quote(text)} was sent as content")
    if fired and reply.reasoning and not reply.content.strip() and not reply.calls:
        closers = {form.close for form in evidence.setup.reasoning}
        closed = account and any(
            span.role is Role.MARKER and account.text(span) in closers
            for span in account.truth.spans
        )
        if not closed:
            message = f"stop {quote(fired)} fired inside the reasoning, so there is no answer"
            yield Hit("warning", reply.last_chunk, message)
    elif not account and request.stops and evidence.only_reasons:
        which = " or ".join(map(quote, request.stops[:3]))
        message = f"there is no answer: probably stop {which} fired inside the reasoning"
        yield Hit("warning", reply.last_chunk, message)


RULE = Rule(
    "stop-string",
    "The stop string or later text was sent, or it fired inside the reasoning.",
    """\
An error when the client gets the stop string, or what follows it, without having asked through
`include_stop_str_in_output`.

A warning when the stop string matched inside the reasoning and left the reply with no answer. vLLM
looks for stop strings in all the output, so choose one that the reasoning will not hold.""",
    check,
)
