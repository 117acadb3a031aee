"""Runs the rules over one sender's output, and collects what they find."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from streamcheck.model.finding import SEVERITIES, Finding, Skipped
from streamcheck.model.message import Message
from streamcheck.model.output import Output
from streamcheck.rules import RULES, desync, lost_text
from streamcheck.rules.evidence import Evidence, Sender
from streamcheck.rules.rule import Results, Rule, merge_repeats
from streamcheck.rules.schemas.checker import SchemaChecker
from streamcheck.rules.skip_advice import fitted_to_recording

_MOST_LISTED = 20
"""A fault can be in every chunk, so only this many of one rule and severity are listed."""
_WHY_NOT_RUN = {
    Sender.PARSER: "only a server's stream can be checked for this, and not a replayed parser",
    Sender.ENGINE: "only a server's or a parser's deltas can be checked for this, and not steps",
}


class CheckResult(Struct, frozen=True):
    """What the rules found in the output of one sender: a server, an engine or a parser."""

    evidence: Mapping[int, Evidence]
    """By choice."""
    findings: Sequence[Finding] = ()
    """The most severe come first."""
    skipped: Sequence[Skipped] = ()
    ignored_skips: Sequence[Skipped] = ()
    """Those of ignored rules. They are not listed, but they still show what went unchecked."""

    @property
    def outputs(self) -> dict[int, Output]:
        return {choice: evidence.output for choice, evidence in self.evidence.items()}

    @property
    def unchecked_text_reasons(self) -> list[Message]:
        """Why the text could not be compared with its tokens. It is empty if it was compared."""
        skips = (*self.skipped, *self.ignored_skips)
        return [skip.reason for skip in skips if skip.rule == lost_text.RULE.name]

    def with_findings(self, more: Iterable[Finding]) -> "CheckResult":
        return replace(self, findings=sorted([*self.findings, *more], key=_most_severe_first))

    def without_rules(self, names: Collection[str]) -> "CheckResult":
        return replace(
            self,
            findings=[finding for finding in self.findings if finding.rule not in names],
            skipped=[skip for skip in self.skipped if skip.rule not in names],
            ignored_skips=[*self.ignored_skips, *(s for s in self.skipped if s.rule in names)],
        )


def _most_severe_first(finding: Finding) -> tuple[int, int]:
    return SEVERITIES.index(finding.severity), finding.chunk


def rules_for(sender: Sender) -> list[Rule]:
    """Return the rules to run on a sender's output.

    A rule that cannot judge this sender is replaced by one that only reports itself as skipped.
    """
    return [
        rule if sender in rule.senders else _always_skipped(rule, _WHY_NOT_RUN[sender])
        for rule in RULES.values()
        # An engine's desyncs are found separately, in its real steps.
        if (rule, sender) != (desync.RULE, Sender.ENGINE)
        # If no parser was replayed, these have no subject, and so nothing went unchecked.
        if sender is Sender.PARSER or rule.senders != (Sender.PARSER,)
        if rule.senders  # A rule with none is about the client.
    ]


def _always_skipped(rule: Rule, reason: str) -> Rule:
    return replace(rule, check=lambda _: iter([rule.skipped(reason)]))


def run_rules(rules: Iterable[Rule], evidence: Mapping[int, Evidence]) -> CheckResult:
    """Run each rule on each choice."""
    findings, skipped = [], []
    schema_checker = SchemaChecker()
    with_one_limit = {
        n: replace(each, schema_checker=schema_checker) for n, each in evidence.items()
    }
    for rule in rules:
        for choice, choice_evidence in with_one_limit.items():
            results = list(run_rule(rule, choice_evidence))
            skipped += [result for result in results if isinstance(result, Skipped)]
            found = [result for result in results if isinstance(result, Finding)]
            findings += [replace(each, choice=choice) for each in _first_few(found)]
    findings.sort(key=_most_severe_first)
    return CheckResult(evidence, findings, list(dict.fromkeys(skipped)))


def run_rule(rule: Rule, evidence: Evidence) -> Results:
    """Yield what the rule finds, and what the dialect's decoder found in the rule's name."""
    if evidence.stream and (reason := evidence.stream.unchecked.get(rule.name)):
        yield rule.skipped(reason)
        return
    results = list(rule.check(evidence))
    if evidence.stream and evidence.is_first_choice:
        results += merge_repeats(evidence.stream.decoder_findings(rule.name))
    is_unproven = rule.needs_whole_stream and evidence.is_excerpt
    for result in results:
        if is_unproven and isinstance(result, Finding) and result.severity == "error":
            yield replace(result, severity="warning").with_remark("but this is an excerpt")
        elif evidence.stream and isinstance(result, Skipped):
            yield result._replace(reason=fitted_to_recording(result.reason, evidence.stream))
        else:
            yield result


def _first_few(findings: Sequence[Finding]) -> Iterator[Finding]:
    """Yield the earliest findings of each severity. The last of them counts the rest."""
    for severity in SEVERITIES:
        alike = sorted((f for f in findings if f.severity == severity), key=lambda f: f.chunk)
        listed, more = alike[:_MOST_LISTED], len(alike) - _MOST_LISTED
        if more > 0:
            listed[-1] = listed[-1].with_remark(f"and {more:,} more, up to chunk {alike[-1].chunk}")
        yield from listed
