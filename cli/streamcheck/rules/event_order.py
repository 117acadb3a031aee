from streamcheck.judge.evidence import Evidence
from streamcheck.rules.rule import Hit, Rule, Verdicts

_FIRST = {"responses": "response.created", "messages": "message_start"}


def check(evidence: Evidence) -> Verdicts:
    """Only the two ends are judged here: wire/blocks.py follows all between them."""
    stream, parts = evidence.stream, evidence.stream.choices.get(0)
    if stream.dialect not in _FIRST or not parts:
        return
    first = next(chunk for chunk in stream.chunks if chunk.parts)
    lacking = []
    if not first.opens:
        lacking.append((first.number, f"the stream does not start with {_FIRST[stream.dialect]}"))
    cut_off = stream.ending.by != "server" if stream.ending else stream.recorded
    ended = cut_off or stream.failed or any(chunk.closes for chunk in reversed(stream.chunks))
    if evidence.reply.finished and not ended:
        lacking.append((parts[-1].chunk, "the stream does not end with message_stop"))
    for chunk, message in lacking:
        if stream.recorded:
            yield Hit("error", chunk, f"{message}, which clients need")
        else:
            yield Hit("warning", chunk, f"{message}: the server left it out, or this is an excerpt")


RULE = Rule(
    "event-order",
    "Responses or Messages events break their life cycle.",
    """\
Such a stream begins, then each item or block opens, gets deltas of its own kind and closes, and
then the stream ends. The official SDKs raise, or drop text, on anything else: a delta for a block
that is not open, text in a call's block, a block that closes twice or never, an event after the
end. These are errors in the layer of the server that turns deltas into events, so the same request
to `/v1/chat/completions` may well be healthy.

A block that the token limit or a refusal cut may stay open.
In a saved stream a missing first or last event is a warning, since it may be an excerpt.
Overlapping blocks and a missing or repeated `output_index` are `compat` notes.""",
    check,
    server_only=True,
)
