from streamcheck.judge.comparing import partings
from streamcheck.judge.evidence import Evidence
from streamcheck.rules.rule import Hit, Rule, Verdicts


def check(evidence: Evidence) -> Verdicts:
    plain = evidence.token_by_token
    if plain and (chunks := list(partings(plain, evidence.reply))):
        yield Hit("error", min(chunks), "the reply is not the one that it gives token by token")


RULE = Rule(
    "schedule-mismatch",
    "In a sweep, a parser gives another reply for the same tokens in other steps.",
    """\
An error: one of the two replies is wrong. Whitespace does not count. It is reported only when no
other rule explains the difference, so it is what finds faults in formats that the reference parser
cannot read.""",
    check,
)
