"""Reports what a dialect's decoder found wrong with an event, under the rule that it named."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from streamcheck.judge.evidence import Evidence
from streamcheck.rules.rule import Hit, Rule, Verdicts

_MOST = 10


def with_flaws(rule: Rule) -> Rule:
    def check(evidence: Evidence) -> Verdicts:
        yield from rule.check(evidence)
        if evidence.stream.is_first(evidence.reply.index):
            flaws = evidence.stream.flaws.get(rule.name, ())
            yield from folded(Hit(flaw.severity, chunk, flaw.message) for chunk, flaw in flaws)

    return replace(rule, check=check)


def folded(hits: Iterable[Hit]) -> Iterator[Hit]:
    """Say each thing once, and only so many things of a severity: a fault may be in every chunk."""
    kept: dict[str, dict[str, Hit]] = {}
    more: dict[Hit, int] = {}
    for hit in hits:
        peers = kept.setdefault(hit.severity, {})
        if hit.message in peers or len(peers) == _MOST:
            more[peers.get(hit.message) or next(reversed(peers.values()))] += 1
        else:
            peers[hit.message], more[hit] = hit, 0
    for hit, number in more.items():
        yield hit._replace(message=f"{hit.message} (and {number:,} more)") if number else hit
