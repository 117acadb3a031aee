"""Inspect streamed LLM replies. These names are the whole public API: see docs/python.md."""

from streamcheck.errors import StreamcheckError

__all__ = [
    "Choice",
    "DiagnosisReport",
    "FaultReport",
    "FindingReport",
    "ReplayReport",
    "Report",
    "Session",
    "StreamcheckError",
    "SweepReport",
    "ToolCall",
    "assert_no_faults",
    "check",
    "load",
    "parse",
    "replay",
    "sweep",
]

TYPE_CHECKING = False  # Importing `typing` would delay the point from which Ctrl-C is handled.
if TYPE_CHECKING:
    from streamcheck.api import (
        Choice, DiagnosisReport, FaultReport, FindingReport, ReplayReport, Report, Session, SweepReport, ToolCall, assert_no_faults, check, load, parse, replay, sweep)
