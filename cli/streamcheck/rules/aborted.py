"""The rule for a stream that ends early or carries an error."""

from collections.abc import Iterator

from streamcheck.model.cause import Cause
from streamcheck.model.finding import Finding
from streamcheck.model.message import Message, message
from streamcheck.model.output import Output
from streamcheck.model.stream import Ending, Stream
from streamcheck.rules.evidence import Evidence, Sender
from streamcheck.rules.rule import Results, Rule, merge_repeats


def check(evidence: Evidence) -> Results:
    source, stream, output = evidence.loaded, evidence.stream, evidence.output
    if stream and evidence.is_first_choice:
        yield from merge_repeats(_bad_events(stream))
    if not source or output.finished or (stream and stream.has_error_event):
        return
    if stream and stream.is_recording and not stream.is_streamed and stream.chunks:
        if not (output.finish_reason or stream.first_unreadable):
            yield RULE.error(1, "the reply has no finish reason", cause=Cause.WIRE)
        if not output.finish_reason:
            return
    last = len(source.chunks if isinstance(source, Stream) else source.steps)
    if output.finish_reason:
        yield RULE.error(output.last_chunk, _failed_finish(output))
    elif stream and stream.sent_done and not any(chunk.choices for chunk in stream.chunks):
        text = "[DONE] comes with no reply before it: the server or a gateway hid a failure"
        yield RULE.error(last, text)
    elif not stream or stream.is_recording:
        yield _recorded_ending(source.ending, last)
    elif stream.form == "deltas":
        yield RULE.skipped("a delta has no finish reason: print the whole chunks")
    elif not stream.is_streamed:
        yield RULE.skipped("the finish reason is not shown: paste the whole reply")
    elif stream.sent_done:
        text = "[DONE] comes with no finish reason: the server gave up, or a chunk was left out"
        yield RULE.warning(last, text, cause=Cause.INCOMPLETE_COPY)
    else:
        text = "there is no finish reason: the stream broke off, or this is an excerpt"
        yield RULE.warning(last, text, cause=Cause.INCOMPLETE_COPY)


def _failed_finish(output: Output) -> Message:
    if output.native_finish_reason == output.finish_reason:
        return Message(
            f'the finish reason is "{output.finish_reason}": the server\'s log should say why'
        )
    text = 'the server ended the reply with "$reason", which means that it did not complete it'
    return message(text, reason=output.native_finish_reason or "")


def _recorded_ending(ending: Ending | None, last: int) -> Finding:
    """A recording says who ended the stream."""
    if not ending:
        text = "there is no finish reason: the capture was killed, or is still running"
        return RULE.warning(last, text, cause=Cause.INCOMPLETE_COPY)
    by, detail = ending
    if by == "client":
        return RULE.note(last, message("the client ended the stream: $detail", 120, detail=detail))
    if by == "network":
        broke_off = message("the stream broke off: $detail", 120, detail=detail)
        return RULE.error(last, broke_off, cause=Cause.BROKE_OFF)
    if detail:
        return RULE.error(last, message("the engine failed: $detail", 300, detail=detail))
    return RULE.error(
        last,
        "the server ended the stream without a finish reason: look in its log, and at the "
        "time-outs of any proxy in front of it",
        cause=Cause.BROKE_OFF,
    )


def _bad_events(stream: Stream) -> Iterator[Finding]:
    for chunk in stream.problem_chunks:
        if status := stream.error_status:
            text = message(
                f"the request got HTTP {status}: $error", 300, error=chunk.error or "(empty)"
            )
            yield RULE.note(chunk.number, text, cause=Cause.SERVER_ERROR)
        elif chunk.error is not None:
            what = "the request failed" if stream.form == "error" else "the server sent an error"
            sent = message(f"{what}: $error", 300, error=chunk.error or "(empty)")
            yield RULE.error(chunk.number, sent, cause=Cause.SERVER_ERROR)
        elif chunk.unreadable:
            what = "event" if stream.is_streamed else "reply"
            text = message(f"a client cannot read this {what}: $why", 120, why=chunk.unreadable)
            if stream.is_recording:
                yield RULE.error(chunk.number, text, cause=Cause.WIRE)
            else:
                doubt = "; it may have been truncated when it was saved"
                yield RULE.warning(
                    chunk.number, text.followed_by(doubt), cause=Cause.INCOMPLETE_COPY
                )


def server_message(finding: Finding) -> str:
    """Return the server's own words if the finding is about an error that it sent, or else ""."""
    return str(dict(finding.description.quoted).get("error", ""))


RULE = Rule(
    "aborted",
    "The stream has an error event, finishes with `abort` or `error`, or has no finish reason.",
    """\
It is an error when the server or the network ended the reply early, or when an event is not a valid
chunk. vLLM reports a dead engine with HTTP 200 and an error event, so look in the server's log. A
failed or cancelled Responses stream counts too, and so does a reply of only `[DONE]`.

Providers have their own fields and finish reasons for a failure, often beside an ordinary `stop`.
Among them are Groq's `x_groq.error`, MiniMax's `base_resp`, a gateway's `native_finish_reason`,
Anthropic's `server_timeout` and DeepSeek's `insufficient_system_resource`.

It is a warning when it is not known who ended the stream: a saved stream may be an excerpt, and a
capture may have been killed. It is a note when the client ended it, with Ctrl-C for example.

A recorded HTTP error is a note too, with its status and message. The client saw it, and rate limits
and retries are part of healthy traffic. Use `--fail-on note` to fail on it.""",
    check,
    symptom="the stream broke off",
    cause=Cause.SERVER_ERROR,
    senders=(Sender.SERVER, Sender.ENGINE),
)
