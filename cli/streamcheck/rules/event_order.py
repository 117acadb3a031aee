"""The rule for the order of events in the Responses and Messages dialects."""

import re

from streamcheck.model.cause import Cause
from streamcheck.rules.evidence import Evidence, Sender
from streamcheck.rules.rule import Results, Rule

_LATE_NUMBER = re.compile(rb'"sequence_number": ?(?:[3-9]|\d\d)')
"""The server counts more events before this one than those that open a reply: it is an excerpt."""
_FIRST_EVENT = {"responses": "response.created", "messages": "message_start"}


def check(evidence: Evidence) -> Results:
    """Check the first and the last event. The decoders in `wire` check all those in between."""
    stream, output = evidence.stream, evidence.output
    if not stream or stream.dialect not in _FIRST_EVENT or not output.deltas:
        return
    missing = []
    first = next(chunk for chunk in stream.chunks if chunk.choices)
    if not first.opens_stream and (stream.is_recording or not _LATE_NUMBER.search(first.raw)):
        missing.append((first.number, f"does not start with {_FIRST_EVENT[stream.dialect]}"))
    was_interrupted = stream.ending.by != "server" if stream.ending else stream.is_recording
    has_last_event = any(chunk.closes_stream for chunk in reversed(stream.chunks))
    # In Responses the finish and the last event are one, so this can only happen in Messages.
    if output.finished and not (has_last_event or was_interrupted or stream.has_error_event):
        missing.append((output.deltas[-1].chunk, "does not end with message_stop"))
    for chunk, problem in missing:
        if stream.is_recording:
            yield RULE.error(chunk, f"the stream {problem}, which clients need")
        else:
            doubt = "the server left it out, or this is an excerpt"
            yield RULE.warning(chunk, f"the stream {problem}: {doubt}")


RULE = Rule(
    "event-order",
    "The events of a Responses or Messages stream are in an order that clients cannot follow.",
    """\
A Responses or Messages stream has an opening event. Then each item or block opens, gets deltas of
its own type and closes. Then the stream has a closing event. On anything else the official SDKs
raise an exception or drop text: a delta for a block that is not open, text in a tool call's block,
a block that closes twice or never, or an event after the end.

These are errors in the part of the server that turns deltas into events, so the same request to
`/v1/chat/completions` may well be healthy.

A block may stay open if the token limit or a refusal ended it. In a saved stream, a missing first
or last event is a warning, since the stream may be an excerpt. Overlapping blocks and a missing or
repeated `output_index` are `compat` notes.""",
    check,
    symptom="the events are in an order that clients cannot follow",
    cause=Cause.WIRE,
    senders=(Sender.SERVER,),
    needs_whole_stream=True,
)
