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
        Choice,
        DiagnosisReport,
        FaultReport,
        FindingReport,
        ReplayReport,
        Report,
        Session,
        SweepReport,
        ToolCall,
        assert_no_faults,
        check,
        load,
        parse,
        replay,
        sweep,
    )
else:

    def __getattr__(name: str) -> object:
        """Import the API on first use, so that its imports do not slow every command's start."""
        if name not in __all__:
            raise AttributeError(f"module 'streamcheck' has no attribute {name!r}")
        from streamcheck import api

        return getattr(api, name)
