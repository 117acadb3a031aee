from streamcheck.judge.evidence import Evidence
from streamcheck.model.wording import shorten
from streamcheck.rules.rule import Hit, Rule, Verdicts


def check(evidence: Evidence) -> Verdicts:
    stream, reply = evidence.stream, evidence.reply
    failed = [chunk for chunk in stream.chunks if chunk.error is not None]
    if reply.index == min(stream.choices):
        for chunk in failed:
            message = f"the server sent an error: {shorten(chunk.error or 'no message', 300)}"
            yield Hit("error", chunk.number, message)
        for chunk in stream.chunks:
            if chunk.unreadable:
                message = f"a client cannot read this event: {shorten(chunk.unreadable, 120)}"
                yield Hit("error" if stream.recorded else "warning", chunk.number, message)
    if reply.finished or failed:
        return
    last = stream.chunks[-1].number if stream.chunks else 0
    ending = stream.ending
    if reply.finish_reason:
        yield Hit("error", reply.last_chunk, f'the server gave up with "{reply.finish_reason}"')
    elif not stream.recorded:
        yield Hit("warning", last, "no finish reason: the stream broke off, or this is an excerpt")
    elif not ending:
        yield Hit("warning", last, "no finish reason: the capture was killed, or is still running")
    elif ending.by == "client":
        yield Hit("note", last, f"the client ended the stream: {shorten(ending.detail, 120)}")
    elif ending.by == "server" and ending.detail:
        yield Hit("error", last, f"the engine failed: {shorten(ending.detail, 300)}")
    elif ending.by == "network":
        yield Hit("error", last, f"the stream broke off: {shorten(ending.detail, 120)}")
    else:
        yield Hit("error", last, "the server ended the stream without a finish reason")


RULE = Rule(
    "aborted",
    "An error event, a finish of `abort` or `error`, or a stream that ends with no finish.",
    """\
An error when the server or the network ended the reply early, or sent an event that is not a chunk.
vLLM reports a dead engine with HTTP 200 and an error event, so look in the server's log.

A warning when it is not known who ended it: a saved stream may be an excerpt, and a capture may
have been killed. A note after Ctrl-C.""",
    check,
    server_only=True,
)
