from streamcheck.judge.evidence import Evidence
from streamcheck.judge.truth import json_object
from streamcheck.model.reply import CHANNELS, Reply
from streamcheck.model.wording import quote, shared_start, shorten
from streamcheck.rules.rule import Hit, Rule, Skip, Verdicts


def check(evidence: Evidence) -> Verdicts:
    stream, reply = evidence.stream, evidence.reply
    parts = [
        part for part in (stream.twin.parts if stream.twin else ()) if part.choice == reply.index
    ]
    if stream.twin and (trouble := stream.twin.error or stream.twin.unreadable):
        yield Skip(f"the non-streamed reply is no reply: {shorten(trouble, 120)}")
        return
    if not parts:
        yield Skip("no non-streamed reply: capture with --twin")
        return
    if not reply.finished or stream.excerpt:
        yield Skip("this is an excerpt" if stream.excerpt else "the stream did not finish")
        return
    ids = stream.ids_of(reply.index)
    if ids and parts[0].token_ids:
        # A server that drops chunks drops their IDs, so the stream's need only be among them.
        remaining = iter(parts[0].token_ids)
        is_short = len(ids) < (stream.completion_tokens or 0) == len(parts[0].token_ids)
        comparable = ids == parts[0].token_ids or (is_short and all(i in remaining for i in ids))
    else:
        comparable = evidence.request.body.get("temperature") == 0
    if not comparable:
        yield Skip("the twin may be another reply altogether: capture with --temperature 0")
        return
    twin = Reply(reply.index, parts)
    for channel in CHANNELS:
        track = reply.tracks[channel]
        streamed, whole = track.text.strip(), twin.tracks[channel].text.strip()
        if streamed.split() != whole.split():
            at = shared_start(streamed, whole)
            offset = track.text.index(streamed) + at
            chunk = track.chunk_at(min(offset, track.length - 1)) if streamed else reply.last_chunk
            start = max(at - 10, 0)
            message = (
                f"the {channel} has {quote(streamed[start : at + 20])} where the "
                f"non-streamed reply has {quote(whole[start : at + 20])}"
            )
            yield Hit("warning", chunk, message)
    if _calls(reply) != _calls(twin):
        listed = ", ".join(f"{call.name}({call.arguments.text})" for call in twin.calls) or "none"
        chunk = reply.calls[0].chunk if reply.calls else reply.last_chunk
        yield Hit(
            "warning", chunk, f"the non-streamed reply has other calls: {shorten(listed, 120)}"
        )
    elif twin.finish_reason not in (None, reply.finish_reason):
        message = (
            f"it finishes with {quote(reply.finish_reason or '')}, and the non-streamed reply "
            f"with {quote(twin.finish_reason or '')}"
        )
        yield Hit("warning", reply.last_chunk, message)


def _calls(reply: Reply) -> list[tuple[str, object]]:
    texts = [(call.name, call.arguments.text) for call in reply.calls]
    return [(name, text if (value := json_object(text)) is None else value) for name, text in texts]


RULE = Rule(
    "twin-mismatch",
    "The non-streamed reply to the same request differs.",
    """\
A warning. `capture --twin` sends the request a second time without streaming, which takes another
path through the server's parsers. It is a second opinion, and at times it is the wrong one.

Their text, calls and finish reasons are compared, whitespace aside, only if they have the same
token IDs or, without IDs, if the temperature is 0. A saved stream's twin is `NAME.twin.json`.""",
    check,
    server_only=True,
)
