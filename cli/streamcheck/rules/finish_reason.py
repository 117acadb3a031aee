from streamcheck.judge.evidence import Evidence
from streamcheck.model.stream import Part
from streamcheck.model.wording import count, quote, shorten
from streamcheck.rules.rule import Hit, Rule, Verdicts
from streamcheck.wire import DIALECTS
from streamcheck.wire.sse import is_json


def check(evidence: Evidence) -> Verdicts:
    reply, request, generation = evidence.reply, evidence.request, evidence.generation
    stream, reason, chunk = evidence.stream, reply.finish_reason, reply.last_chunk
    if not reason:
        return

    def word(reason: str | None) -> str:
        return quote(DIALECTS[stream.dialect].finishes.get(reason or "", reason or ""))

    says, limit = f"it says {word(reason)}", count(request.max_tokens or 0, "token")
    if early := _early_finish(stream.choices.get(reply.index, [])):
        finish, more = early
        message = (
            f"it says {word(finish.finish_reason)}, but the reply goes on in chunk {more.chunk}: "
            "a client that stops here loses the rest"
        )
        yield Hit("error", finish.chunk, message)
    elif reason in ("stop", "tool_calls") and evidence.cut:
        message = f"{says}, but the limit of {limit} cut the reply: it should say {word('length')}"
        yield Hit("error", chunk, message)
    elif reason in ("stop", "tool_calls") and _looks_cut(evidence):
        message = (
            f"{says}, but the reply breaks off at the limit of {limit}: "
            f"it should say {word('length')}"
        )
        yield Hit("error" if reply.calls else "warning", chunk, message)
    elif reason == "tool_calls" and not (reply.calls or stream.excerpt or stream.has_other_output):
        message = f"{says}, but no call was sent: the tool parser saw one start, and dropped it"
        yield Hit("error", chunk, message)
    elif reason == "stop" and reply.calls and not _may_stop_after_call(evidence):
        message = (
            f"{says} after a call, so a client that waits for {word('tool_calls')} will not run it"
        )
        yield Hit("error" if request.known else "warning", chunk, message)
    elif reason == "length" and generation and generation.tokens:
        last, spare = generation.tokens[-1], (request.max_tokens or 0) - len(generation.tokens)
        ended = last.special and last.text not in evidence.setup.markers
        if ended and spare > 0 and not request.is_set("ignore_eos", True):
            message = f"{says}, but the model ended the reply with {shorten(last.text)}"
            yield Hit("warning", chunk, message)


def _early_finish(parts: list[Part]) -> tuple[Part, Part] | None:
    """Return a finish, and the first part after it that has more of the reply."""
    rest = iter(parts)
    finish = next((part for part in rest if part.finish_reason), None)
    for part in rest:
        reasoning, content, calls = part.delta
        if finish and ((reasoning + content).strip() or any(c.name or c.arguments for c in calls)):
            return finish, part
    return None


def _looks_cut(evidence: Evidence) -> bool:
    """Without IDs, a reply that stops short just as the usage meets the limit was cut."""
    stream, reply, limit = evidence.stream, evidence.reply, evidence.request.max_tokens
    if not limit or stream.completion_tokens != limit:
        return False
    has_ids = evidence.generation and stream.ids_of(reply.index)
    if has_ids or reply.stop_reason or stream.excerpt or len(stream.choices) > 1:
        return False
    if reply.calls:
        return not is_json(reply.calls[-1].arguments.text.encode())
    return not reply.content.strip() or reply.content.rstrip()[-1].isalpha()


def _may_stop_after_call(evidence: Evidence) -> bool:
    named = evidence.request.named_tool
    return bool(named or evidence.reply.stop_reason) or evidence.stream.dialect == "ollama"


RULE = Rule(
    "finish-reason",
    "The finish reason contradicts the stream.",
    """\
An error for `tool_calls` with no call, for anything but `length` when the token limit cut the
reply, for `stop` after a call, and for a finish that more of the reply follows. An agent acts on
this field: it runs half a call, or misses a whole one.

`stop` is right after a named `tool_choice`, a stop string, or any call on Ollama's native API, so
without the request `stop` after a call is a warning. So is `length` when the model had ended the
reply with tokens to spare, and `stop` on text that breaks off just as the usage meets the limit.
Unknown finish reasons are healthy.""",
    check,
)
