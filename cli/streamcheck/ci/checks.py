"""Decides which streams of `check` and which probes of `doctor` fail, and makes cases of them."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from streamcheck.ci.baseline import Baseline, KnownFinding, identify
from streamcheck.ci.cases import UNCHECKED, Case, Problem
from streamcheck.model.checkup import Checkup, ProbeResult
from streamcheck.model.diagnosis import Diagnosis
from streamcheck.model.finding import SEVERITIES, Finding, Severity
from streamcheck.traffic.verdict import Verdict
from streamcheck.views.diagnoses import LAYER_NAMES

_WHY_PROBE_IS_UNCHECKED = {
    "no tokens": "the server did not send all of its tokens",
    "unknown format": "the reply's format is unknown: pass --family",
}


class Policy(Struct, frozen=True):
    """The options that decide what fails a run."""

    fail_on: Severity
    fail_unchecked: bool
    baseline: Baseline

    def is_severe_enough(self, severity: Severity) -> bool:
        return SEVERITIES.index(severity) <= SEVERITIES.index(self.fail_on)

    def worth_saving(self, entries: Iterable[KnownFinding]) -> list[KnownFinding]:
        return [e for e in entries if e.severity != "note" or self.is_severe_enough(e.severity)]


def entries_of_stream(verdict: Verdict) -> list[KnownFinding]:
    return identify(verdict.findings, verdict.diagnoses, model=verdict.exchange.model or "")


def entries_of_checkup(checkup: Checkup) -> list[KnownFinding]:
    """They are in the order of `checkup.findings`."""
    return [
        entry
        for probe in checkup.probes
        for run in probe.runs
        for entry in identify(run.findings, run.diagnoses, probe=probe.name)
    ]


def case_of_stream(verdict: Verdict, policy: Policy) -> Case:
    problems = list(
        _problems(verdict.findings, verdict.diagnoses, entries_of_stream(verdict), policy)
    )
    if verdict.is_partly_read:
        problems.append(_unchecked("part of the file was not understood", policy))
    elif verdict.why_unchecked and verdict.error is None:  # An HTTP error has no text to check.
        problems.append(_unchecked(verdict.why_unchecked, policy))
    return Case(verdict.name, problems, verdict.source, skipped=_why_skipped(verdict))


def _why_skipped(verdict: Verdict) -> str | None:
    return None if verdict.error is None else f"the request got an error: {verdict.error[:300]}"


def cases_of_checkup(checkup: Checkup, policy: Policy) -> list[Case]:
    cases = [_case_of_probe(probe, checkup, policy) for probe in checkup.probes]
    return (
        [*cases, Case("doctor", error="it was interrupted")] if checkup.was_interrupted else cases
    )


def _case_of_probe(probe: ProbeResult, checkup: Checkup, policy: Policy) -> Case:
    # The server's diagnoses rest on all the probes, and their fixes have been tried.
    causes = [each.diagnosis for each in checkup.diagnoses if probe.name in each.probes]
    problems: dict[KnownFinding, Problem] = {}
    for run in probe.runs:
        entries = identify(run.findings, run.diagnoses, probe=probe.name)
        for entry, finding in zip(entries, run.findings, strict=True):
            details = [] if problems else [line for each in causes for line in _explained(each)]
            problems.setdefault(entry, _problem(finding, entry, details, policy))
    run = probe.deciding_run
    why = next(filter(None, (each.unchecked_text for each in probe.runs)), None)
    unchecked = [_unchecked(_WHY_PROBE_IS_UNCHECKED[why], policy)] if why else []
    return Case(
        probe.name,
        [*problems.values(), *unchecked],
        skipped=run.detail if run.status == "inconclusive" else None,
        error=next((each.detail for each in probe.runs if each.is_unanswered), None),
    )


def _problems(
    findings: Sequence[Finding],
    diagnoses: Sequence[Diagnosis],
    entries: Sequence[KnownFinding],
    policy: Policy,
) -> Iterator[Problem]:
    """Each diagnosis goes with the first of its findings."""
    details = {each.findings[0]: _explained(each) for each in diagnoses}
    for number, (finding, entry) in enumerate(zip(findings, entries, strict=True)):
        yield _problem(finding, entry, details.get(number, ()), policy)


def _problem(
    finding: Finding, entry: KnownFinding, details: Sequence[str], policy: Policy
) -> Problem:
    is_known = policy.baseline.knows(entry)
    choice = f", choice {finding.choice}" if finding.choice else ""
    return Problem(
        rule=finding.rule,
        severity=finding.severity,
        message=f"{finding.message} (chunk {finding.chunk}{choice})",
        fails=policy.is_severe_enough(finding.severity) and not is_known,
        is_known=is_known,
        details=details,
    )


def _explained(diagnosis: Diagnosis) -> list[str]:
    return [
        f"diagnosis: {diagnosis.summary}",
        f"layer: {LAYER_NAMES[diagnosis.layer]}",
        f"cause: {diagnosis.cause}",
        *(f"fix: {fix.text}" for fix in diagnosis.fixes),
    ]


def _unchecked(why: str, policy: Policy) -> Problem:
    return Problem(
        rule=UNCHECKED,
        severity="error" if policy.fail_unchecked else "note",
        message=f"the text could not be checked: {why}",
        fails=policy.fail_unchecked,
    )
