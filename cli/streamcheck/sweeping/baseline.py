"""The faults that are known, so that a sweep fails only on new ones."""

import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from streamcheck.errors import StreamcheckError
from streamcheck.sources.files import read_utf8
from streamcheck.sweeping.publish import SweepFault, SweepReport


class Known(msgspec.Struct, frozen=True, order=True):
    """It names neither the parser's version nor a schedule, so it outlasts upgrades and seeds."""

    source: str
    rule: str
    place: str
    trigger: str


class _File(msgspec.Struct):
    faults: list[Known]


def _known(report: SweepReport, fault: SweepFault) -> Known:
    return Known(_name(report), fault.rule, fault.place, fault.trigger)


def _name(report: SweepReport) -> str:
    """A file is known by its name alone, so that the baseline holds in another checkout."""
    return Path(report.source).name if os.path.isfile(report.source) else report.source  # noqa: PTH113


def read_baseline(path: Path) -> set[Known]:
    try:
        return set(msgspec.json.decode(read_utf8(str(path)), type=_File).faults)
    except msgspec.DecodeError as error:
        raise StreamcheckError(f"{path} is not a baseline: {error}") from error


def write_baseline(path: Path, reports: Sequence[SweepReport]) -> set[Known]:
    known = {_known(report, fault) for report in reports for fault in report.faults}
    try:
        path.write_bytes(msgspec.json.format(msgspec.json.encode(_File(sorted(known)))) + b"\n")
    except OSError as error:
        raise StreamcheckError(f"cannot write {path}: {error.strerror}") from error
    return known


def compare(reports: Sequence[SweepReport], known: set[Known]) -> None:
    """Mark the known faults, and list those that a whole sweep no longer finds."""
    found = {_known(report, fault) for report in reports for fault in report.faults}
    for report in reports:
        for fault in report.faults:
            fault.known = _known(report, fault) in known
        if report.schedules == report.planned:
            gone = sorted(each for each in known - found if each.source == _name(report))
            report.fixed = [{"rule": k.rule, "place": k.place, "trigger": k.trigger} for k in gone]
