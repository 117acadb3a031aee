from streamcheck.judge.evidence import Evidence
from streamcheck.judge.token_sources import written
from streamcheck.judge.truth import Role
from streamcheck.model.wording import count, quote
from streamcheck.rules.rule import Hit, Rule, Skip, Verdicts

_EMPTY_REPLY = 6
"""The tokens of an empty block of reasoning and a stop token."""
_LEEWAY = 1.25
"""A model need not choose the tokens that its tokenizer would."""


def check(evidence: Evidence) -> Verdicts:
    account = evidence.account
    if not account:
        yield Skip(evidence.gap)
        yield from _against_usage(evidence)
        return
    calls = account.truth.calls
    for gap in account.gaps:
        span = gap.span
        chunk = account.generation.chunk_releasing(gap.start)
        message = f"{span.channel} {quote(account.text(gap))} never reached the client"
        if span.role is not Role.TEXT:
            yield Hit(
                "warning", chunk, f"{message}: the model wrote this marker as part of its text"
            )
        elif calls and calls[0].end <= gap.start == span.start and gap.end == span.end:
            yield Hit(
                "error",
                chunk,
                f"{message}: the parser drops text that follows a call",
                at=gap.start,
            )
        else:
            yield Hit("error", chunk, message, evidence.cause(gap.start, gap.end), at=gap.start)


def _against_usage(evidence: Evidence) -> Verdicts:
    stream, reply = evidence.stream, evidence.reply
    hides = evidence.request.is_set("include_reasoning", False)
    ended = reply.finish_reason in ("stop", "length", "tool_calls")
    if hides or not ended or stream.excerpt or len(stream.choices) > 1 or stream.has_other_output:
        return
    used = (stream.completion_tokens or 0) - (0 if reply.reasoning else stream.reasoning_tokens)
    cause = "a parser held them back and never sent them, or could not read a call"
    if not (reply.reasoning.strip() or reply.content.strip() or reply.calls):
        if used > _EMPTY_REPLY:
            message = f"the reply is empty, but the usage counts {count(used, 'token')}: {cause}"
            yield Hit("warning", reply.last_chunk, message)
    elif stream.tokens.encode and (text := written(reply, evidence.setup)):
        sent = len(stream.tokens.encode(text))
        if used > sent * _LEEWAY + 2 * _EMPTY_REPLY:
            message = f"the reply makes about {sent:,} tokens, but the usage counts {used:,}"
            yield Hit("warning", reply.last_chunk, f"{message}: text is probably missing")


RULE = Rule(
    "lost-text",
    "Generated text never reached the client.",
    """\
An error when the tokens spell text that is in no delta. Its chunk is the step in which the parser
got that text. Most often it is the end of the reasoning, in the step that also holds `</think>`.

Whitespace beside a marker or at either end of the reply may be trimmed, and a character that the
token limit cut in two may be dropped. A stray marker that was dropped is a warning. In a stream
that never finished, text counts as lost only if later text overtook it.

Without tokens, a warning when the reply is empty although the usage is not or, with `--tokenizer`,
when it makes far fewer tokens than the usage counts.""",
    check,
)
