"""In an excerpt, what looks lost or broken may be in the part that was left out."""

from dataclasses import replace

from streamcheck.judge.evidence import Evidence
from streamcheck.rules.rule import Hit, Rule, Verdicts

_NEED_THE_WHOLE = {
    "lost-text",
    "extra-text",
    "misrouted-text",
    "lost-call",
    "invalid-arguments",
    "wrong-arguments",
    "event-order",
}


def sparing_excerpts(rule: Rule) -> Rule:
    def check(evidence: Evidence) -> Verdicts:
        for verdict in rule.check(evidence):
            if evidence.stream.excerpt and isinstance(verdict, Hit) and verdict.severity == "error":
                message = f"{verdict.message} (but this is an excerpt)"
                verdict = verdict._replace(severity="warning", message=message)
            yield verdict

    return replace(rule, check=check) if rule.name in _NEED_THE_WHOLE else rule
