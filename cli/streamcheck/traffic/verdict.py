"""All that is kept of one checked stream. It is plain data, so another process can make it."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from streamcheck.analysis.exchange import Exchange, exchange_of
from streamcheck.analysis.result import Analysis
from streamcheck.model.diagnosis import Diagnosis
from streamcheck.model.finding import SEVERITIES, Finding, Severity
from streamcheck.model.stream import Position
from streamcheck.traffic.turns import Turn, turn_of

_LONGEST_QUOTATION = 4000
"""No message shows more than half of this, so a longer quotation can lose its middle."""


class Place(Struct, frozen=True):
    """Where a stream stands in its conversation. Streams are given by their `Verdict.name`."""

    first: str
    """The conversation's first recorded turn, which identifies the conversation."""
    turn: int
    """Counted from 1. Turns that are in its history count, even if they were not recorded."""
    previous: str | None = None
    damage_began_in: str | None = None
    """The first turn whose damaged reply is in this turn's history."""


class Verdict(Struct, frozen=True):
    source: str
    position: Position
    exchange: Exchange
    findings: Sequence[Finding]
    """The most severe come first."""
    diagnoses: Sequence[Diagnosis]
    why_unchecked: str | None
    """Why its text was not compared with its tokens, if it was not."""
    is_partly_read: bool
    """Its file has lines that look like evidence, and were not understood."""
    error: str | None
    """The server's message, if it sent an error in place of a reply."""
    turn: Turn | None
    ignored_count: int = 0
    """How many findings `--ignore` removed."""
    place: Place | None = None
    """`link_conversations` sets it, for each stream that has a `turn`."""
    is_revised: bool = False
    """Its conversation has changed its findings or its diagnoses."""

    @property
    def name(self) -> str:
        return f"{self.source}{self.position}"

    @property
    def is_text_checked(self) -> bool:
        return self.why_unchecked is None

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity != "note"]

    @property
    def severity(self) -> Severity | None:
        """That of its worst finding."""
        return min((f.severity for f in self.findings), key=SEVERITIES.index, default=None)

    @property
    def is_faulty(self) -> bool:
        return self.severity in ("error", "warning")

    def applied_to(self, analysis: Analysis) -> Analysis:
        """Return this stream's analysis, with what its conversation has added to it."""
        if not self.is_revised:
            return analysis
        result = replace(analysis.result, findings=self.findings)
        return replace(analysis, result=result, revised_diagnoses=self.diagnoses)


def verdict_of(analysis: Analysis, ignored_count: int = 0) -> Verdict:
    findings, error = analysis.result.findings, error_in_place_of_reply(analysis)
    return Verdict(
        analysis.loaded.source,
        analysis.loaded.position,
        exchange_of(analysis.loaded),
        findings=[replace(f, description=f.description.masked(_trimmed)) for f in findings],
        diagnoses=[each.masked(_trimmed) for each in analysis.diagnoses],
        why_unchecked=next(map(str, analysis.result.unchecked_text_reasons), None),
        is_partly_read=analysis.unread_count > 0,
        error=error and _trimmed(error),
        turn=turn_of(analysis),
        ignored_count=ignored_count,
    )


def error_in_place_of_reply(analysis: Analysis) -> str | None:
    """Return the server's message, which may be empty, or None if it sent a reply."""
    stream = analysis.stream
    if stream and stream.form == "error" and stream.chunks:
        return stream.chunks[0].error or ""
    return None


def _trimmed(text: str) -> str:
    half = _LONGEST_QUOTATION // 2
    return text if len(text) <= _LONGEST_QUOTATION else text[:half] + text[-half:]
