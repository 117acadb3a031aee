"""The rule for a finish reason that contradicts the rest of the reply."""

from collections.abc import Sequence
from operator import attrgetter

from streamcheck.model.cause import Cause
from streamcheck.model.message import Message, message
from streamcheck.model.stream import ChunkChoice
from streamcheck.model.wording import count
from streamcheck.rules.evidence import NO_REQUEST, NOT_FINISHED, PAUSES, Evidence
from streamcheck.rules.rule import Results, Rule
from streamcheck.wire import DIALECTS
from streamcheck.wire.sse import is_json

_KNOWN_REASONS = ("stop", "length", "tool_calls")
_OTHER_DEFINED_REASONS = ("content_filter", "abort", "error", "load", "unload", *PAUSES)
"""Ollama answers a request that only loads or unloads a model with "load" or "unload"."""


def check(evidence: Evidence) -> Results:
    output, request = evidence.output, evidence.request
    reason, chunk = output.finish_reason, output.last_chunk
    if not reason:
        yield RULE.skipped(NOT_FINISHED)
        return
    if not request.known:
        yield RULE.skipped(NO_REQUEST)
    # Messages use the dialect's own names, such as "end_turn" for "stop".
    names = {name: name for name in _KNOWN_REASONS} | {**DIALECTS[evidence.dialect].finishes}

    def but(problem: str, sent: str = reason, **quoted: str) -> Message:
        shown = Message(names[sent]) if sent in names else sent
        return message(f'the finish reason is "$reason", but {problem}', reason=shown, **quoted)

    limit = f"the limit of {count(request.max_tokens or 0, 'token')}"
    should_be_length = f'it should be "{names["length"]}"'
    ended_normally = reason in ("stop", "tool_calls")
    if early := _early_finish(output.deltas):
        finish, later = early
        problem = (
            f"the reply goes on in chunk {later.chunk}: a client that stops here loses the rest"
        )
        yield RULE.error(finish.chunk, but(problem, finish.finish_reason or ""))
    elif output.ended_in_repetition:
        yield RULE.note(chunk, "the server ended the reply because the model kept repeating itself")
    elif reason not in (*_KNOWN_REASONS, *_OTHER_DEFINED_REASONS):
        text = 'the finish reason "$reason" is not a known one, so the reply may be incomplete'
        yield RULE.note(chunk, message(text, reason=reason))
    elif ended_normally and evidence.hit_token_limit:
        yield RULE.error(chunk, but(f"{limit} truncated the reply: {should_be_length}"))
    elif ended_normally and looks_truncated(evidence):
        problem = f"the reply breaks off at {limit}: {should_be_length}"
        yield RULE.finding("error" if output.calls else "warning", chunk, but(problem))
    elif reason == "tool_calls" and not output.calls:
        if not (evidence.is_excerpt or evidence.has_other_output):
            problem = "no call was sent: the tool parser saw one start, and dropped it"
            yield RULE.error(chunk, but(problem), cause=Cause.PARSER)
    elif reason == "stop" and output.calls and not _may_stop_after_call(evidence):
        problem = (
            f'a call was sent: a client that waits for "{names["tool_calls"]}" will not run it'
        )
        yield RULE.finding("error" if request.known else "warning", chunk, but(problem))
    elif reason == "length" and (token := _stop_token_before_limit(evidence)) is not None:
        yield RULE.warning(chunk, but("the model ended the reply with $token", token=token))


def _early_finish(deltas: Sequence[ChunkChoice]) -> tuple[ChunkChoice, ChunkChoice] | None:
    """Return the first finish and the next delta after it, if that has more of the reply."""
    rest = iter(deltas)
    finish = next(filter(attrgetter("finish_reason"), rest), None)
    for sent in rest:
        reasoning, content, calls = sent.delta
        if finish and ((reasoning + content).strip() or any(c.name or c.arguments for c in calls)):
            return finish, sent
    return None


def looks_truncated(evidence: Evidence) -> bool:
    """Without IDs, a reply was truncated if it breaks off just as the usage hits the limit."""
    stream, output, limit = evidence.stream, evidence.output, evidence.request.max_tokens
    if not (stream and limit and stream.completion_tokens == limit):
        return False
    has_ids = evidence.steps and evidence.token_ids
    if has_ids or output.stop_reason or stream.is_excerpt or len(stream.by_choice) > 1:
        return False
    if output.calls:
        return not is_json(output.calls[-1].arguments.text.encode())
    return not output.content.strip() or output.content.rstrip()[-1].isalpha()


def _may_stop_after_call(evidence: Evidence) -> bool:
    is_expected = evidence.request.named_tool or evidence.output.stop_reason
    return bool(is_expected) or evidence.dialect == "ollama"


def _stop_token_before_limit(evidence: Evidence) -> str | None:
    """Return the last token if it is an end-of-turn token, and the limit had not been reached."""
    request, generation = evidence.request, evidence.steps.generation if evidence.steps else None
    if not (generation and 0 < len(generation.token_ids) < (request.max_tokens or 0)):
        return None
    last = generation.table[generation.token_ids[-1]]
    ends_turn = last.special and last.text not in evidence.config.markers
    return last.text if ends_turn and not request.is_set("ignore_eos", True) else None


RULE = Rule(
    "finish-reason",
    "The finish reason contradicts the rest of the stream.",
    """\
An agent acts on this field, so a wrong one makes it run half a call or miss a whole one. These are
errors: `tool_calls` with no call, `stop` after a call, `stop` or `tool_calls` when the token limit
truncated the reply, and any finish reason that is followed by more text or calls.

`stop` after a call is correct with a named `tool_choice`, after a stop string, and on Ollama's
native API. So if the request is not known, it is only a warning. Two more cases are warnings:
`length` when the model ended the reply before the limit, and `stop` on text that breaks off just as
the usage reaches the limit.

A provider's own word, such as `eos` or `MAX_TOKENS`, is read as the standard one. A word that is
not known gets a note, and so does a reply that vLLM's repetition detection ended.""",
    check,
    symptom="the finish reason is wrong",
    cause=Cause.WIRE,
    sweep_place="the finish",
    is_about_parser=False,
)
