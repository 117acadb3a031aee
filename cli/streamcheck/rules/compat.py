"""The rule for streams that are legal, but that some clients cannot handle."""

from collections.abc import Iterator
from itertools import pairwise

from streamcheck.model.finding import Finding
from streamcheck.model.message import Message, message
from streamcheck.model.output import Output
from streamcheck.model.stream import Stream
from streamcheck.model.wording import count
from streamcheck.rules.awkward_replies import awkward_replies
from streamcheck.rules.evidence import NO_REQUEST, Evidence, Sender
from streamcheck.rules.rule import Results, Rule, merge_repeats


def check(evidence: Evidence) -> Results:
    stream, output = evidence.stream, evidence.output
    if not (stream and stream.chunks):
        return
    if stream.dialect == "chat" and output.calls:
        yield from merge_repeats(_awkward_calls(stream, output))
    for note in awkward_replies(evidence, stream):
        yield RULE.note(*note)
    is_whole = output.finished and not stream.is_excerpt and evidence.is_first_choice
    if is_whole and stream.form == "chunks" and stream.dialect in ("chat", "completions"):
        yield from _awkward_framing(stream)
    if not stream.request.known:
        yield RULE.skipped(NO_REQUEST)
        return
    ignored = [*_contradicted_fields(stream, output)]
    has_all_fields = (
        is_whole and stream.form in ("chunks", "reply") and not stream.has_logged_tokens
    )
    ignored += _unanswered_fields(stream, output) if has_all_fields else ()
    for text in ignored:
        yield RULE.note(output.last_chunk, message("the server ignored $what", what=text))


def _awkward_calls(stream: Stream, output: Output) -> Iterator[Finding]:
    id_by_index: dict[int | None, str | None] = {}
    for sent in output.deltas:
        calls = sent.delta.tool_calls
        if any(one.index == other.index and not other.id for one, other in pairwise(calls)):
            text = "one delta has two fragments of the same call, and some clients keep only one"
            yield RULE.note(sent.chunk, text)
        for call in calls:
            is_new = call.index not in id_by_index
            if is_new and call.index not in (None, len(id_by_index)) and not stream.is_excerpt:
                text = "the calls are not numbered 0, 1, 2, which breaks clients that use a list"
                yield RULE.note(sent.chunk, text)
            elif call.id and call.id == id_by_index.get(call.index):
                text = "a call's ID is sent again, and some clients join the copies"
                yield RULE.note(sent.chunk, text)
            id_by_index[call.index] = call.id or id_by_index.get(call.index)


def _awkward_framing(stream: Stream) -> Iterator[Finding]:
    if stream.ending and stream.ending.by == "server" and not stream.sent_done:
        text = "the stream does not end with [DONE], and some clients wait for it"
        yield RULE.note(stream.chunks[-1].number, text)
    first = next((chunk for chunk in stream.chunks if chunk.choices), None)
    if stream.is_recording and stream.dialect == "chat" and first and not first.opens_stream:
        yield RULE.note(first.number, "the first delta has no role, which some clients need")
    if stream.request.known and not stream.request.wants_usage:
        for chunk in (stream.chunks[0], stream.chunks[-1]):
            is_failure = chunk.unreadable or chunk.error is not None
            if not (chunk.choices or chunk.final_ids or is_failure):
                text = '"choices" is empty, which breaks clients that read choices[0]'
                yield RULE.note(chunk.number, text)


def _contradicted_fields(stream: Stream, output: Output) -> Iterator[Message]:
    """Name each request field that the output goes against, and say how."""
    request = stream.request
    if output.calls and request.body.get("tool_choice") == "none":
        yield Message('tool_choice "none": it sent a call')
    allowed = request.allowed_tools
    if allowed and (others := {call.name for call in output.calls} - {*allowed, ""}):
        yield message("tool_choice: it called $name", name=min(others))
    if len(output.calls) > 1 and request.is_set("parallel_tool_calls", False):
        yield Message(f"parallel_tool_calls: it sent {count(len(output.calls), 'call')}")
    if output.reasoning.strip() and request.is_set("include_reasoning", False):
        yield Message("include_reasoning: it sent reasoning")
    elif output.reasoning.strip() and output.content and request.turns_thinking_off:
        yield Message("the switch that turns thinking off: it sent reasoning")


def _unanswered_fields(stream: Stream, output: Output) -> Iterator[Message]:
    """Name each request field that asks for something which the whole stream does not have."""
    request, choices = stream.request, len(stream.by_choice)
    if choices < (asked := request.number("n") or 1):
        yield Message(f"n: it sent {count(choices, 'choice')} of {asked:,}")
    used = (stream.completion_tokens or 0) - stream.reasoning_tokens
    if (limit := request.max_tokens) and used > (limit + 1) * choices:
        yield Message(f"the limit of {count(limit, 'token')}: the usage counts {used:,}")
    if request.body.get("logprobs") and not any(sent.logprobs for sent in output.deltas):
        yield Message("logprobs: it sent none")
    if request.is_set("return_token_ids", True) and not stream.token_ids(output.choice):
        yield Message("return_token_ids: it sent no IDs")
    has_usage = any(chunk.completion_tokens is not None for chunk in reversed(stream.chunks))
    if request.wants_usage and not has_usage and (stream.sent_done or stream.ending):
        yield Message("include_usage: it sent no usage")


RULE = Rule(
    "compat",
    "The stream is legal but known to break common clients, or the server ignored a request field.",
    """\
These are notes. They help when a stream is healthy and a client still fails on it.

The shapes that break clients are: content as a list of parts, arguments as an object, an empty
`tool_calls` beside reasoning, a call with no `type`, a repeated call ID, calls not numbered from 0,
empty `choices` when no usage was asked for, no role or an empty one, annotations with no index, no
`[DONE]`, NaN, overlapping blocks, and a missing or repeated `output_index`.

The replies that break agents are: content of only whitespace before a tool call, a whole answer
that was buffered into one chunk, and a token limit that the reasoning used up.

The request fields that are checked are `n`, `tool_choice`, `parallel_tool_calls`, the token limit,
the thinking switches, `logprobs`, `return_token_ids` and `include_usage`.""",
    check,
    senders=(Sender.SERVER,),
)
