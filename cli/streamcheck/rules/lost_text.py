from streamcheck.judge.evidence import Evidence
from streamcheck.judge.truth import Role
from streamcheck.model.wording import quote
from streamcheck.rules.rule import Hit, Rule, Skip, Verdicts


def check(evidence: Evidence) -> Verdicts:
    account = evidence.account
    if not account:
        yield Skip(evidence.gap)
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


RULE = Rule(
    "lost-text",
    "Generated text never reached the client.",
    """\
An error when the tokens spell text that is in no delta. Its chunk is the step in which the parser
got that text. Most often it is the end of the reasoning, in the step that also holds `</think>`.

Whitespace beside a marker or at either end of the reply may be trimmed, and a character that the
token limit cut in two may be dropped. A stray marker that was dropped is a warning. In a stream
that never finished, text counts as lost only if later text overtook it.""",
    check,
)
