"""The rule for a parser whose output depends on how the tokens are divided into steps."""

from streamcheck.diff.differences import differences
from streamcheck.diff.outputs import divergent_chunks
from streamcheck.model.message import message
from streamcheck.rules.evidence import Evidence, Sender
from streamcheck.rules.rule import Results, Rule


def check(evidence: Evidence) -> Results:
    token_by_token = evidence.token_by_token
    if not token_by_token:
        yield RULE.skipped("it compares several schedules: run sweep")
    elif chunks := list(divergent_chunks(token_by_token, evidence.output)):
        found = differences(evidence.output, token_by_token)
        part, sent, own, _ = next(each for each in found if each.part != "exception")
        text = message(
            f'the parser sent the {part} "$sent", but at one token a step it sends "$own"',
            sent=sent,
            own=own,
        )
        yield RULE.error(min(chunks), text)


RULE = Rule(
    "schedule-mismatch",
    "In a sweep, a parser's output changes when the same tokens come in different steps.",
    """\
It is an error, because one of the two outputs must be wrong. Whitespace is ignored. It is reported
only when no other rule explains the difference. It needs no knowledge of the format, so it also
finds faults in formats that the reference parser cannot read.""",
    check,
    senders=(Sender.PARSER,),
    sweep_place="the reply",
)
