"""The `compat` notes on what a reply holds, whatever the dialect that it came in."""

from collections.abc import Iterator
from typing import NamedTuple

from streamcheck.diff.expected import Label
from streamcheck.model.cause import Cause
from streamcheck.model.message import Message, message
from streamcheck.model.stream import Stream
from streamcheck.rules.evidence import Evidence

_FEWEST_BUFFERED_STEPS = 4
_FEWEST_BUFFERED_WORDS = 8
_FEWEST_BUFFERED_BYTES = 60
"""A shorter answer than these three limits may well come in one chunk."""


class Note(NamedTuple):
    chunk: int
    text: Message
    cause: Cause | None = None


def awkward_replies(evidence: Evidence, stream: Stream) -> Iterator[Note]:
    yield from _whitespace_before_call(evidence)
    if not stream.is_excerpt:
        yield from _buffered_answer(evidence) if stream.is_streamed else ()
        yield from _limit_spent_on_reasoning(evidence, stream)


def _whitespace_before_call(evidence: Evidence) -> Iterator[Note]:
    calls, content = evidence.output.calls, evidence.output.channels["content"]
    if not calls:
        return
    pairs = zip(content.fragments, content.chunks, strict=True)
    before = "".join(text for text, chunk in pairs if chunk <= calls[0].chunk)
    if before.isspace():
        text = (
            'the content before the call is only "$text": some agents take any content for the '
            "final answer, or send it back as a blank text block that the next server refuses"
        )
        yield Note(content.chunks[0], message(text, text=before))


def _buffered_answer(evidence: Evidence) -> Iterator[Note]:
    content = evidence.output.channels["content"]
    pairs = zip(content.fragments, content.chunks, strict=True)
    with_text = (chunk for text, chunk in pairs if not text.isspace())
    chunk = next(with_text, None)
    if chunk is None or next(with_text, None) or not evidence.output.finished:
        return
    answer = content.text.strip()
    is_long = (
        len(answer.split()) >= _FEWEST_BUFFERED_WORDS
        or len(answer.encode()) >= _FEWEST_BUFFERED_BYTES
    )
    if is_long or _steps_in_answer(evidence) >= _FEWEST_BUFFERED_STEPS:
        text = (
            "the whole answer came in this one chunk: a parser or a gateway buffered it, so a "
            "client shows nothing until then, and may time out"
        )
        yield Note(chunk, Message(text))


def _steps_in_answer(evidence: Evidence) -> int:
    """Count the steps in which the content was generated. That is 0 if the tokens are unknown."""
    diff = evidence.diff
    sent = [match for match in diff.sent(Label.TEXT) if match.channel == "content"] if diff else []
    if not (diff and sent):
        return 0
    step_at = diff.steps.step_with_token_at
    return step_at(sent[-1].end - 1) - step_at(sent[0].start) + 1


def _limit_spent_on_reasoning(evidence: Evidence, stream: Stream) -> Iterator[Note]:
    output = evidence.output
    has_reasoned = output.reasoning.strip() or stream.reasoning_tokens or stream.has_reasoning_block
    has_answer = output.content.strip() or output.calls or stream.has_other_output
    # If the limit fell inside a call that the parser then dropped, the reasoning was over.
    began_call = evidence.diff and evidence.diff.expected.calls
    if output.finish_reason == "length" and has_reasoned and not (has_answer or began_call):
        text = (
            "the reasoning used up the token limit, so there is no answer: raise the limit, or "
            "ask for less reasoning"
        )
        yield Note(output.last_chunk, Message(text), Cause.TOKEN_LIMIT)
