"""Chooses the fixes to try on the live server, and says what came of each."""

from collections.abc import Mapping, Sequence
from itertools import islice, zip_longest
from typing import NamedTuple

from msgspec.structs import replace

from streamcheck.model.checkup import ProbeResult, Run, ServerDiagnosis, Trial
from streamcheck.model.diagnosis import Fix

MAX_TRIALS = 8
"""For each `--repeat`, at most this many requests are sent to try fixes."""
_PROBES_PER_FIX = 2


class PlannedTrial(NamedTuple):
    diagnosis: int
    fix: int
    probe: str


def plan_trials(
    diagnoses: Sequence[ServerDiagnosis], results: Mapping[str, ProbeResult]
) -> list[PlannedTrial]:
    """Every fix gets one probe before any gets a second. A fix with flags cannot be tried."""
    by_fix = [
        [PlannedTrial(d, f, probe) for probe in each.probes if _is_advised(fix, results[probe])]
        for d, each in enumerate(diagnoses)
        for f, fix in enumerate(each.diagnosis.fixes)
        if fix.request and not fix.flags
    ]
    turns = islice(zip_longest(*by_fix), _PROBES_PER_FIX)
    return [trial for turn in turns for trial in turn if trial][:MAX_TRIALS]


def _is_advised(fix: Fix, result: ProbeResult) -> bool:
    """Probes with one cause can differ in their fixes: only some have a stop string to remove."""
    diagnoses = [diagnosis for run in result.runs for diagnosis in run.diagnoses]
    return any(own.request == fix.request for each in diagnoses for own in each.fixes)


def outcome(kind: str, before: ProbeResult, run: Run) -> Trial:
    """A fix works if its fault is gone and no new one came. Another old fault may remain."""
    others = {each.kind for old in before.runs for each in old.diagnoses} - {kind}
    worked = all(each.kind in others for each in run.diagnoses)
    return Trial(before.name, run, None if run.status == "inconclusive" else worked)


def fix_worked(trials: Sequence[Trial]) -> bool | None:
    """None if the fix was not tried, or if no trial could tell."""
    results = {trial.worked for trial in trials} - {None}
    return all(results) if results else None


def with_trials(each: ServerDiagnosis, by_fix: Mapping[int, Sequence[Trial]]) -> ServerDiagnosis:
    """Mark the fixes that worked as verified, and move those that did not to the end."""
    tried = [(fix, by_fix.get(n, ())) for n, fix in enumerate(each.diagnosis.fixes)]
    tried.sort(key=lambda pair: fix_worked(pair[1]) is False)
    fixes = tuple(_marked(fix, fix_worked(trials)) for fix, trials in tried)
    diagnosis = replace(each.diagnosis, fixes=fixes)
    return replace(each, diagnosis=diagnosis, trials=[trials for _, trials in tried])


def _marked(fix: Fix, worked: bool | None) -> Fix:
    if worked is None:
        return fix
    if worked:
        return replace(fix, verified="live")
    text = fix.text.followed_by(" This was tried on the server, and did not work.")
    return replace(fix, text=text, verified=None)
