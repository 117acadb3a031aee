"""The rule for generated text that never reached the client."""

from streamcheck.diff.expected import Label
from streamcheck.model.cause import Cause
from streamcheck.model.message import message
from streamcheck.model.output import Output
from streamcheck.model.stream import Stream
from streamcheck.model.wording import count
from streamcheck.rules.evidence import Evidence
from streamcheck.rules.rule import Results, Rule
from streamcheck.tokens.rewrite import write_output

_TOKENS_IN_EMPTY_REPLY = 6
"""An empty block of reasoning and a stop token."""
_TOKENS_AROUND_CALL = 50
_CAUSE = "a parser buffered them and never sent them, or could not read a call"
_TOKEN_COUNT_MARGIN = 1.25
"""A model need not choose the same tokens that its tokenizer would."""


def check(evidence: Evidence) -> Results:
    diff = evidence.diff
    if not diff:
        yield RULE.skipped(evidence.no_diff_reason)
        if evidence.stream:
            yield from _compare_with_usage(evidence, evidence.stream)
        return
    calls = diff.expected.calls
    for missing in diff.missing_text:
        span, start, end = missing
        chunk, channel = diff.steps.chunk_with_text_at(start), span.channel
        text = message(f'{channel} "$text" never reached the client', text=diff.text(missing))
        is_whole_span = (start, end) == (span.start, span.end)
        if span.label is not Label.TEXT:
            text = text.followed_by(": the model generated this marker as part of its text")
            yield RULE.warning(chunk, text, channel=channel, span=(start, end), cause=Cause.MODEL)
        elif is_whole_span and calls and calls[0].end <= start:
            text = text.followed_by(": the parser drops text that follows a call")
            yield RULE.error(
                chunk, text, channel=channel, span=(start, end), cause=Cause.TEXT_AFTER_CALL
            )
        else:
            cause = diff.cause_chunk(start, end)
            yield RULE.error(chunk, text, channel=channel, span=(start, end), cause_chunk=cause)


def _compare_with_usage(evidence: Evidence, stream: Stream) -> Results:
    """Without tokens, only a reply that is much shorter than its usage shows a loss."""
    output = evidence.output
    may_hide_reasoning = stream.request.hides_reasoning or (
        stream.has_reasoning_block and not output.reasoning
    )
    usage_covers_more = (
        (may_hide_reasoning and not stream.reasoning_tokens)
        or stream.is_excerpt
        or stream.has_other_output
    )
    ended_normally = output.finish_reason in ("stop", "length", "tool_calls")
    if usage_covers_more or evidence.has_failed or not ended_normally:
        return
    if len(stream.by_choice) > 1:
        yield from _empty_choices(stream) if evidence.is_first_choice else ()
        return
    used = (stream.completion_tokens or 0) - (0 if output.reasoning else stream.reasoning_tokens)
    if output.is_empty:
        if used > _TOKENS_IN_EMPTY_REPLY:
            empty = f"the reply is empty, but the usage counts {count(used, 'token')}: {_CAUSE}"
            yield RULE.warning(output.last_chunk, empty, cause=Cause.MODEL_OR_PARSER)
    elif stream.tokenizer and (text := write_output(output, evidence.config, evidence.families)):
        sent = len(stream.tokenizer.encode(text))
        if used > sent * _TOKEN_COUNT_MARGIN + 2 * _TOKENS_IN_EMPTY_REPLY:
            yield RULE.warning(
                output.last_chunk,
                f"the reply is about {sent:,} tokens long, but the usage counts {used:,}: "
                "text is probably missing",
            )


def _empty_choices(stream: Stream) -> Results:
    """The usage is one count for all the choices, so compare it with the most that they hold."""
    outputs = [Output(choice, deltas) for choice, deltas in stream.by_choice.items()]
    empty = [output for output in outputs if output.is_empty]
    if not empty or any(output.is_refusal or not output.finished for output in empty):
        return
    total = max(chunk.completion_tokens or 0 for chunk in stream.chunks)
    if total - stream.reasoning_tokens > _most_tokens_in_deltas(stream):
        text = (
            f"{len(empty):,} of the {len(outputs):,} choices {'is' if len(empty) == 1 else 'are'} "
            f"empty, but the usage counts {count(total, 'token')}: {_CAUSE}"
        )
        yield RULE.warning(empty[0].last_chunk, text, cause=Cause.MODEL_OR_PARSER)


def _most_tokens_in_deltas(stream: Stream) -> int:
    """A token has at least one byte, and the markup of a call takes some more."""
    most = _TOKENS_IN_EMPTY_REPLY * len(stream.by_choice)
    for reasoning, content, calls in (sent.delta for c in stream.chunks for sent in c.choices):
        most += len((reasoning + content).encode())
        for call in calls:
            most += len(call.arguments.encode()) + (_TOKENS_AROUND_CALL if call.name else 0)
    return most


RULE = Rule(
    "lost-text",
    "Generated text never reached the client.",
    """\
It is an error when the tokens decode to text that is in no delta. The finding's chunk is that of
the step in which the parser got the text. Most often the text is the end of the reasoning, in the
step that also has `</think>`.

A parser may trim whitespace next to a marker or at either end of the reply, and may drop a
character that the token limit split. Dropping a marker that the model wrote as part of its text is
a warning. In a stream that never finished, text counts as lost only if later text was sent.

If the tokens are not known, it is a warning when the reply is empty although the usage is not, or
when one of several choices is empty and the others cannot account for the usage. Reasoning that the
server hides is allowed for. With `--tokenizer`, it is also a warning when the reply has far fewer
tokens than the usage counts.""",
    check,
    symptom="generated text is missing",
    needs_whole_stream=True,
)
