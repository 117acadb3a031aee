"""Makes the diagnoses of one input from its findings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from streamcheck.diagnosis.advice import advise
from streamcheck.diagnosis.case import Case
from streamcheck.diagnosis.causes import group_by_cause
from streamcheck.diagnosis.symptoms import summarise
from streamcheck.model.cause import Cause
from streamcheck.model.diagnosis import Diagnosis
from streamcheck.model.finding import Finding
from streamcheck.rules import desync


def diagnose(cases: Mapping[int, Case], findings: Sequence[Finding]) -> list[Diagnosis]:
    """Return one diagnosis for each cause, the most severe first. `cases` is by choice.

    If several choices have the same cause, the first of them is described.
    """
    first: dict[Cause, tuple[Case, list[Finding]]] = {}
    members: dict[Cause, set[int]] = defaultdict(set)
    for choice, case in cases.items():
        own = [finding for finding in findings if finding.choice == choice]
        for cause, group in group_by_cause(case, own).items():
            first.setdefault(cause, (case, group))
            related = {*map(id, group), *map(id, _desyncs_behind(cause, group, own))}
            members[cause] |= {n for n, finding in enumerate(findings) if id(finding) in related}
    diagnoses = []
    for cause, (case, group) in first.items():
        layer, explanation, fixes = advise(cause, case, group)
        summary, indexes = summarise(cause, case, group), tuple(sorted(members[cause]))
        diagnoses.append(Diagnosis(cause.value, layer, summary, explanation, indexes, tuple(fixes)))
    # The findings are in order of severity, and then of their chunks.
    return sorted(diagnoses, key=lambda diagnosis: diagnosis.findings[0])


def _desyncs_behind(
    cause: Cause, group: Sequence[Finding], findings: Sequence[Finding]
) -> list[Finding]:
    if cause not in (Cause.HOLD_BACK, Cause.SHARED_STEP):
        return []
    chunks = {finding.cause_chunk or finding.chunk for finding in group}
    return [each for each in findings if each.rule == desync.RULE.name and each.chunk in chunks]
