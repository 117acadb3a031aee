"""What the rules find, and whose deltas they found it in."""

from dataclasses import dataclass

from streamcheck.judge.evidence import Evidence
from streamcheck.model.stream import Severity as Severity
from streamcheck.model.stream import Stream

SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    choice: int
    chunk: int
    cause_chunk: int | None
    message: str
    traceback: str | None = None


@dataclass(frozen=True)
class Skipped:
    rule: str
    why: str


@dataclass
class Column:
    """The deltas of one sender, the server or a replayed parser, and the verdict on them."""

    name: str
    stream: Stream
    """The stream as this sender made it."""
    evidence: dict[int, Evidence]
    findings: list[Finding]
    skipped: list[Skipped]
