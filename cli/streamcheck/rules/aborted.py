from collections.abc import Iterator

from streamcheck.judge.evidence import Evidence
from streamcheck.model.stream import Stream
from streamcheck.model.wording import shorten
from streamcheck.rules.flaws import said_once
from streamcheck.rules.rule import Hit, Rule, Skip, Verdicts


def check(evidence: Evidence) -> Verdicts:
    stream, reply = evidence.stream, evidence.reply
    if stream.is_first(reply.index):
        yield from said_once(_bad_events(stream))
    if reply.finished or stream.failed:
        return
    last = stream.chunks[-1].number if stream.chunks else 0
    ending = stream.ending
    if reply.finish_reason:
        message = f'the server gave up with "{reply.finish_reason}": its log should say why'
        yield Hit("error", reply.last_chunk, message)
    elif stream.only_deltas:
        yield Skip("a delta has no finish reason: print the whole chunks")
    elif not stream.recorded and stream.sent_done:
        message = "[DONE] comes with no finish reason: the server gave up, or a chunk was left out"
        yield Hit("warning", last, message)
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
        message = (
            "the server ended the stream without a finish reason: look in its log, and at the "
            "time-outs of any proxy before it"
        )
        yield Hit("error", last, message)


def _bad_events(stream: Stream) -> Iterator[Hit]:
    for chunk in stream.troubled:
        if chunk.error is not None:
            message = f"the server sent an error: {shorten(chunk.error or 'no message', 300)}"
            yield Hit("error", chunk.number, message)
        elif chunk.unreadable:
            message = f"a client cannot read this event: {shorten(chunk.unreadable, 120)}"
            if stream.recorded:
                yield Hit("error", chunk.number, message)
            else:
                yield Hit("warning", chunk.number, f"{message}; it may have been cut in the saving")


RULE = Rule(
    "aborted",
    "An error event, a finish of `abort` or `error`, or a stream that ends with no finish.",
    """\
An error when the server or the network ended the reply early, or sent an event that is not a chunk.
vLLM reports a dead engine with HTTP 200 and an error event, so look in the server's log. A failed
or cancelled Responses stream counts too.

A warning when it is not known who ended it: a saved stream may be an excerpt, and a capture may
have been killed. A note after Ctrl-C.""",
    check,
    server_only=True,
)
