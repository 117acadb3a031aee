"""A checkup as `--format json` gives it. The keys are public."""

from typing import Any

import msgspec

from streamcheck.analysis.report import to_diagnosis_report, to_finding_report
from streamcheck.model.checkup import STATUSES, Checkup, ProbeResult, Run, ServerDiagnosis


def to_checkup_report(checkup: Checkup, *, keeps_all: bool) -> dict[str, Any]:
    """Unless `keeps_all`, only the recordings of failed runs still exist."""

    def recording(run: Run) -> str | None:
        return run.recording if keeps_all or run.status == "fail" else None

    def probe(result: ProbeResult) -> dict[str, Any]:
        run = result.deciding_run
        return {
            "name": result.name,
            "status": run.status,
            "recording": recording(run),
            "detail": run.detail,
            "runs": {status: result.count(status) for status in STATUSES},
            "text_checked": run.unchecked_text is None if run.status == "pass" else None,
        }

    def diagnosis(each: ServerDiagnosis) -> dict[str, Any]:
        report = msgspec.to_builtins(to_diagnosis_report(each.diagnosis))
        for fix, trials in zip(report["fixes"], each.trials_by_fix, strict=True):
            fix["trials"] = [
                {"probe": trial.probe, "worked": trial.worked, "recording": recording(trial.run)}
                for trial in trials
            ]
        return {**report, "probes": each.probes, "recording": each.recording}

    return {
        "url": checkup.url,
        "server": checkup.server,
        "model": checkup.model,
        "dialect": checkup.dialect,
        "family": checkup.family,
        "probes": list(map(probe, checkup.probes)),
        "findings": [
            {**msgspec.to_builtins(to_finding_report(finding)), "probe": name, "recording": path}
            for name, path, finding in checkup.findings
        ],
        "diagnoses": list(map(diagnosis, checkup.diagnoses)),
    }
