"""Inspect streamed LLM replies. These names are the whole public API: see docs/python.md."""

from streamcheck.api import check, load, parse, replay, sweep
from streamcheck.errors import StreamcheckError

__all__ = ["StreamcheckError", "check", "load", "parse", "replay", "sweep"]
