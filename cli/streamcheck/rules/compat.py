from collections.abc import Iterator
from itertools import pairwise

from streamcheck.judge.evidence import NO_REQUEST, Evidence
from streamcheck.model.wording import count, shorten
from streamcheck.rules.flaws import said_once
from streamcheck.rules.rule import Hit, Rule, Skip, Verdicts

_COMPLETIONS = ("chat", "completions")


def check(evidence: Evidence) -> Verdicts:
    stream, reply = evidence.stream, evidence.reply
    if stream.local or not stream.chunks:
        return
    if stream.dialect == "chat" and reply.calls:
        yield from said_once(Hit("note", *shape) for shape in _call_shapes(evidence))
    is_whole = reply.finished and not stream.excerpt and stream.is_first(reply.index)
    if is_whole and stream.dialect in _COMPLETIONS:
        yield from (Hit("note", *shape) for shape in _stream_shapes(evidence))
    if not evidence.request.known:
        yield Skip(NO_REQUEST)
        return
    for field, sign in (*_disobeyed(evidence), *(_unanswered(evidence) if is_whole else ())):
        yield Hit("note", reply.last_chunk, f"the server ignored {field}: {sign}")


def _call_shapes(evidence: Evidence) -> Iterator[tuple[int, str]]:
    ids: dict[int | None, str | None] = {}
    for part in evidence.stream.choices[evidence.reply.index]:
        calls = part.delta.tool_calls
        if any(one.index == other.index and not other.id for one, other in pairwise(calls)):
            yield part.chunk, "one delta has two fragments of a call, and some clients keep one"
        for call in calls:
            is_new = call.index not in ids
            if is_new and call.index not in (None, len(ids)) and not evidence.stream.excerpt:
                message = "the calls are not numbered 0, 1, 2, which breaks clients that use a list"
                yield part.chunk, message
            elif call.id and call.id == ids.get(call.index):
                yield part.chunk, "a call's ID comes again, and some clients join the copies"
            ids[call.index] = call.id or ids.get(call.index)


def _stream_shapes(evidence: Evidence) -> Iterator[tuple[int, str]]:
    stream, request = evidence.stream, evidence.request
    if stream.ending and stream.ending.by == "server" and not stream.sent_done:
        yield stream.chunks[-1].number, "no [DONE] ends the stream, and some clients wait for it"
    first = next((chunk for chunk in stream.chunks if chunk.parts), None)
    if stream.recorded and stream.dialect == "chat" and first and not first.opens:
        yield first.number, "the first delta has no role, which some clients need"
    if request.known and not request.wants_usage:
        for chunk in (*stream.chunks[:1], *stream.chunks[-1:]):
            if not (chunk.parts or chunk.late_ids or chunk.unreadable or chunk.error is not None):
                yield chunk.number, '"choices" is empty, which breaks clients that read choices[0]'


def _disobeyed(evidence: Evidence) -> Iterator[tuple[str, str]]:
    """Yield each field that the reply goes against, and the sign of it."""
    reply, request = evidence.reply, evidence.request
    if reply.calls and request.body.get("tool_choice") == "none":
        yield 'tool_choice "none"', "it sent a call"
    if request.named_tool and (others := {c.name for c in reply.calls} - {request.named_tool, ""}):
        yield "tool_choice", f"it called {shorten(min(others))}"
    if len(reply.calls) > 1 and request.is_set("parallel_tool_calls", False):
        yield "parallel_tool_calls", f"it sent {count(len(reply.calls), 'call')}"
    if reply.reasoning.strip() and request.is_set("include_reasoning", False):
        yield "include_reasoning", "it sent reasoning"
    elif reply.reasoning.strip() and reply.content and request.turns_thinking_off:
        yield "the switch that turns thinking off", "it sent reasoning"


def _unanswered(evidence: Evidence) -> Iterator[tuple[str, str]]:
    """Yield each field that asks for something which the stream lacks."""
    stream, request = evidence.stream, evidence.request
    parts = stream.choices[evidence.reply.index]
    if len(stream.choices) < (asked := request.number("n") or 1):
        yield "n", f"it sent {count(len(stream.choices), 'choice')} of {asked:,}"
    used = (stream.completion_tokens or 0) - stream.reasoning_tokens
    if request.max_tokens and used > (request.max_tokens + 1) * len(stream.choices):
        yield f"the limit of {count(request.max_tokens, 'token')}", f"the usage counts {used:,}"
    if request.body.get("logprobs") and not any(part.logprobs for part in parts):
        yield "logprobs", "it sent none"
    if request.is_set("return_token_ids", True) and not stream.ids_of(evidence.reply.index):
        yield "return_token_ids", "it sent no IDs"
    counted = any(chunk.completion_tokens is not None for chunk in reversed(stream.chunks))
    if request.wants_usage and not counted and (stream.sent_done or stream.ending):
        yield "include_usage", "it sent no usage"


RULE = Rule(
    "compat",
    "A legal shape known to break common clients, or a request field that the server ignored.",
    """\
Notes, for when the stream is healthy and a client still fails on it. The shapes: content as a list
of parts, arguments as an object, an empty `tool_calls` beside reasoning, a call with no `type`, a
repeated ID, calls not numbered from 0, empty `choices` with no usage asked for, no role, no
`[DONE]`, NaN, overlapping blocks, and a missing or repeated `output_index`.

The fields: `n`, `tool_choice`, `parallel_tool_calls`, the token limit, the thinking switches,
`logprobs`, `return_token_ids` and `include_usage`.""",
    check,
    server_only=True,
)
