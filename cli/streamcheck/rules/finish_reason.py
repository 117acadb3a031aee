from streamcheck.judge.evidence import Evidence
from streamcheck.model.wording import count, shorten
from streamcheck.rules.rule import Hit, Rule, Verdicts


def check(evidence: Evidence) -> Verdicts:
    reply, request, generation = evidence.reply, evidence.request, evidence.generation
    reason, chunk = reply.finish_reason, reply.last_chunk
    if reason in ("stop", "tool_calls") and evidence.cut:
        limit = count(request.max_tokens or 0, "token")
        message = (
            f'it says "{reason}", but the limit of {limit} cut the reply: it should say "length"'
        )
        yield Hit("error", chunk, message)
    elif reason == "tool_calls" and not reply.calls:
        yield Hit("error", chunk, 'it says "tool_calls", but no call was sent')
    elif reason == "stop" and reply.calls and not (request.named_tool or reply.stop_reason):
        message = (
            'it says "stop" after a call, so a client that waits for "tool_calls" will not run it'
        )
        yield Hit("error" if request.known else "warning", chunk, message)
    elif reason == "length" and generation and generation.tokens:
        last, spare = generation.tokens[-1], (request.max_tokens or 0) - len(generation.tokens)
        ended = last.special and last.text not in evidence.setup.markers
        if ended and spare > 0 and not request.is_set("ignore_eos", True):
            message = f'it says "length", but the model ended the reply with {shorten(last.text)}'
            yield Hit("warning", chunk, message)


RULE = Rule(
    "finish-reason",
    "The finish reason contradicts the stream.",
    """\
An error for `tool_calls` with no call, for anything but `length` when the token limit cut the
reply, and for `stop` after a call. An agent acts on this field: it runs half a call, or misses a
whole one.

`stop` is right after a named `tool_choice` or a stop string, so without the request `stop` after a
call is a warning. So is `length` when the model had ended the reply with tokens to spare. Unknown
finish reasons are healthy.""",
    check,
)
