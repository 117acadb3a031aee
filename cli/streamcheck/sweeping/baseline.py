"""The file of known faults, with which a sweep fails only on new ones. Its format is frozen."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
from msgspec import Struct

from streamcheck.errors import StreamcheckError
from streamcheck.sources.files import read_utf8
from streamcheck.sweeping.report import FaultReport, SweepReport


class KnownFault(Struct, frozen=True, order=True):
    """It names no parser version and no schedule, so it still matches after either changes."""

    source: str
    rule: str
    place: str
    trigger: str


class _BaselineFile(Struct):
    faults: list[KnownFault]


def read_baseline(path: Path) -> set[KnownFault]:
    try:
        return set(msgspec.json.decode(read_utf8(str(path)), type=_BaselineFile).faults)
    except msgspec.DecodeError as error:
        raise StreamcheckError(f"{path} is not a baseline: {error}") from error


def write_baseline(path: Path, reports: Sequence[SweepReport]) -> set[KnownFault]:
    known = _all_faults(reports)
    data = msgspec.json.format(msgspec.json.encode(_BaselineFile(sorted(known))))
    try:
        path.write_bytes(data + b"\n")
    except OSError as error:
        raise StreamcheckError(f"cannot write {path}: {error.strerror}") from error
    return known


def apply_baseline(reports: Sequence[SweepReport], known: set[KnownFault]) -> list[SweepReport]:
    """Return the reports with their known faults marked, and their fixed faults listed."""
    gone = sorted(known - _all_faults(reports))
    marked = []
    for report in reports:
        faults = [replace(f, known=_identity(report, f) in known) for f in report.faults]
        # A sweep that its budget ended may just not have reached a fault.
        is_complete = report.schedules == report.planned
        fixed = [
            {"rule": each.rule, "place": each.place, "trigger": each.trigger}
            for each in gone
            if is_complete and each.source == _source_name(report)
        ]
        marked.append(replace(report, faults=faults, fixed=fixed))
    return marked


def _all_faults(reports: Sequence[SweepReport]) -> set[KnownFault]:
    return {_identity(report, fault) for report in reports for fault in report.faults}


def _identity(report: SweepReport, fault: FaultReport) -> KnownFault:
    return KnownFault(_source_name(report), fault.rule, fault.place, fault.trigger)


def _source_name(report: SweepReport) -> str:
    """A file is known by its name without its folder, so the baseline works in any checkout."""
    return Path(report.source).name if os.path.isfile(report.source) else report.source  # noqa: PTH113
