"""Joins the probes' findings into one list, and their diagnoses into one for each cause."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from streamcheck.doctor.probes import Probe
from streamcheck.model.cause import Cause
from streamcheck.model.checkup import ProbeFinding, ProbeResult, ServerDiagnosis
from streamcheck.model.diagnosis import Diagnosis
from streamcheck.model.finding import SEVERITIES

_SETTLED_BY_A_TWIN = (
    Cause.NO_REASONING_PARSER,
    Cause.NO_TOOL_PARSER,
    Cause.WRONG_TOOL_PARSER,
    Cause.CALL_WITHOUT_MARKER,
)
"""A stream alone cannot tell these from a right parser whose streaming code is broken."""
_FOLLOW_FROM_TOOL_PARSER = (
    Cause.NO_TOOL_PARSER,
    Cause.CALL_WITHOUT_MARKER,
    Cause.PARSER,
    Cause.MODEL_OR_PARSER,
    Cause.HOLD_BACK,
    Cause.SHARED_STEP,
    Cause.NOT_CONSTRAINED,
)
"""What a tool parser for another format does to a request with tools can look like any of these."""


class _RunDiagnosis(NamedTuple):
    """One run's diagnosis, whose `findings` are already indexes into the joined list."""

    probe: Probe
    recording: str | None
    diagnosis: Diagnosis
    rules: frozenset[str]
    severity: int

    @property
    def key(self) -> str:
        """An API has many rules, and breaking one has nothing to do with breaking another."""
        kind = self.diagnosis.kind
        return f"{kind} {min(self.rules)}" if kind == Cause.WIRE else kind


def merge(
    results: Sequence[ProbeResult], probes: Mapping[str, Probe]
) -> tuple[list[ProbeFinding], list[ServerDiagnosis]]:
    """The diagnoses come most severe first, and then those that explain the most probes."""
    findings: list[ProbeFinding] = []
    found = []
    for result in results:
        for run in result.runs:
            for diagnosis in run.diagnoses:
                own = [run.findings[n] for n in diagnosis.findings]
                indexes = tuple(len(findings) + n for n in diagnosis.findings)
                one = _RunDiagnosis(
                    probes[result.name],
                    run.recording,
                    replace(diagnosis, findings=indexes),
                    frozenset(each.rule for each in own if each.severity != "note"),
                    min(SEVERITIES.index(each.severity) for each in own),
                )
                found.append(one)
            findings += [ProbeFinding(result.name, run.recording, each) for each in run.findings]
    groups = sorted(
        _group(found).items(), key=lambda item: (min(s.severity for s in item[1]), -len(item[1]))
    )
    return findings, [_joined(key, group) for key, group in groups]


def _group(found: Sequence[_RunDiagnosis]) -> dict[str, list[_RunDiagnosis]]:
    overruled = _overruled_by_twins(found)
    keys = [overruled.get(each.key, each.key) for each in found]
    groups: dict[str, list[_RunDiagnosis]] = {}
    for key, each in zip(keys, found, strict=True):
        if Cause.WRONG_TOOL_PARSER in keys and _may_follow_from_tool_parser(each):
            key = Cause.WRONG_TOOL_PARSER
        elif Cause.NO_TOOL_PARSER in keys and _json_left_only_reasoning(each):
            key = Cause.NO_TOOL_PARSER  # Without tokens, a wrong parser looks like a missing one.
        groups.setdefault(key, []).append(each)
    return groups


def _overruled_by_twins(found: Sequence[_RunDiagnosis]) -> dict[str, str]:
    """A twin probe has more evidence on its request, so its cause replaces the plain probe's."""
    overruled: dict[str, str] = {}
    for plain in found:
        twins = [each for each in found if each.probe.twin_of == plain.probe.name]
        if plain.key in _SETTLED_BY_A_TWIN and plain.key not in [each.key for each in twins]:
            same_fault = (each.key for each in twins if each.rules & plain.rules)
            overruled[plain.key] = next(same_fault, plain.key)
    return overruled


def _may_follow_from_tool_parser(one: _RunDiagnosis) -> bool:
    if "tools" in one.probe.request:
        return one.key in _FOLLOW_FROM_TOOL_PARSER
    # A parser for calls that have no marker takes a JSON answer for one, and swallows it.
    is_json = "response_format" in one.probe.request
    is_lost = is_json and one.key == Cause.PARSER and "lost-text" in one.rules
    return is_lost or _json_left_only_reasoning(one)


def _json_left_only_reasoning(one: _RunDiagnosis) -> bool:
    """This is how a swallowed JSON answer looks if there are no tokens to show its loss."""
    return "response_format" in one.probe.request and one.key == Cause.ALL_AS_REASONING


def _joined(key: str, group: Sequence[_RunDiagnosis]) -> ServerDiagnosis:
    """The words are those of the run that shows the cause itself, at its worst."""

    def rank(each: _RunDiagnosis) -> tuple[bool, bool, int, bool]:
        is_proof = each.key == Cause.WRONG_TOOL_PARSER and each.probe.twin_of
        return each.key != key, each.diagnosis.layer == "unknown", each.severity, not is_proof

    clearest = min(group, key=rank)
    indexes = tuple(sorted(n for each in group for n in each.diagnosis.findings))
    names = list(dict.fromkeys(each.probe.name for each in [clearest, *group]))
    return ServerDiagnosis(replace(clearest.diagnosis, findings=indexes), names, clearest.recording)
