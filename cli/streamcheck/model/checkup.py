"""What `doctor` found out about a server."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from streamcheck.model.diagnosis import Diagnosis
from streamcheck.model.finding import Finding

Status = Literal["fail", "pass", "inconclusive"]
STATUSES: tuple[Status, ...] = ("fail", "pass", "inconclusive")
"""A probe that was sent several times has the first of these that any of its runs has."""


class Run(Struct, frozen=True):
    """The result of sending one probe once."""

    status: Status
    detail: str = ""
    """The rules that it failed, or why it is inconclusive."""
    recording: str | None = None
    findings: Sequence[Finding] = ()
    """The faults, and the notes that explain them. Only a failed run has any."""
    diagnoses: Sequence[Diagnosis] = ()
    """Their `findings` are indexes into this run's."""
    is_unanswered: bool = False
    """The request never reached the model, for a reason that says nothing about the probe."""
    unchecked_text: Literal["no tokens", "unknown format"] | None = None
    """Why the reply's text could not be compared with the generated tokens, if it could not."""


class ProbeResult(Struct, frozen=True):
    name: str
    runs: Sequence[Run]

    @property
    def deciding_run(self) -> Run:
        return min(self.runs, key=lambda run: STATUSES.index(run.status))

    def count(self, status: Status) -> int:
        return sum(run.status == status for run in self.runs)


class ProbeFinding(NamedTuple):
    probe: str
    recording: str | None
    finding: Finding


class Trial(NamedTuple):
    """The result of sending a failed probe again with a fix."""

    probe: str
    run: Run
    worked: bool | None
    """None if the run was inconclusive."""


class ServerDiagnosis(Struct, frozen=True):
    """One cause, with all the probes that it made fail."""

    diagnosis: Diagnosis
    """Its words are about the first of the probes. Its `findings` index the checkup's."""
    probes: Sequence[str]
    recording: str | None
    """The recording that the words are about."""
    trials: Sequence[Sequence[Trial]] = ()
    """For each of the diagnosis's fixes, the requests that tried it. It may be empty."""

    @property
    def trials_by_fix(self) -> Sequence[Sequence[Trial]]:
        return self.trials or [()] * len(self.diagnosis.fixes)


class Checkup(Struct, frozen=True):
    url: str
    """The endpoint, without credentials."""
    dialect: str
    server: str | None
    model: str
    family: str | None
    probes: Sequence[ProbeResult]
    findings: Sequence[ProbeFinding]
    diagnoses: Sequence[ServerDiagnosis]
    """The most severe comes first."""
    was_interrupted: bool = False

    @property
    def runs(self) -> list[Run]:
        return [run for probe in self.probes for run in probe.runs]
