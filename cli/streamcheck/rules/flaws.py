"""Reports what a dialect's decoder found wrong with an event, under the rule that it named."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from streamcheck.judge.evidence import Evidence
from streamcheck.rules.rule import Hit, Rule, Verdicts


def with_flaws(rule: Rule) -> Rule:
    def check(evidence: Evidence) -> Verdicts:
        yield from rule.check(evidence)
        if evidence.stream.is_first(evidence.reply.index):
            flaws = evidence.stream.flaws.get(rule.name, ())
            yield from said_once(Hit(flaw.severity, chunk, flaw.message) for chunk, flaw in flaws)

    return replace(rule, check=check)


def said_once(hits: Iterable[Hit]) -> Iterator[Hit]:
    """Say each thing once, however many chunks it is in."""
    first: dict[str, Hit] = {}
    counts: Counter[str] = Counter()
    for hit in hits:
        first.setdefault(hit.message, hit)
        counts[hit.message] += 1
    for message, hit in first.items():
        more = counts[message] - 1
        yield hit._replace(message=f"{message} (and {more:,} more)") if more else hit
