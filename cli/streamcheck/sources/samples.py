"""The recordings that ship with streamcheck. `tests/rig/record_samples.py` makes them."""

from importlib import import_module
from pathlib import Path

DEFAULT = "stop-leak"
"""The sample that a command opens if no file is named."""
SCENARIO_PREFIX = "scenario:"
"""A name that starts with this is neither a sample nor a file, but a made-up reply."""

SAMPLES = {
    DEFAULT: "vLLM 0.20.0 with a stop string: reasoning is lost and part of </think> leaks",
    "interval-loss": "vLLM 0.20.0 at stream interval 4: the last emoji of the reasoning is lost",
    "broken-call": "vLLM 0.35.0 with a stop string: <tool_call> leaks, arguments get an extra }",
    "answer": "vLLM 0.20.0, healthy: reasoning and content, plus the non-streamed reply",
    "calls": "vLLM 0.35.0, healthy: reasoning and two tool calls",
    "unicode": "vLLM 0.35.0, healthy: Japanese and emoji characters split across tokens",
    "no-parser": "vLLM 0.35.0 started without parsers: all the markup stays in the content",
}
"""Each sample's name, with the description that `streamcheck samples` prints."""


def read_sample(name: str) -> bytes:
    # The repository's `recordings/` folder is installed under this name.
    # `importlib.resources` would do the same, but it is slow to import.
    [folder] = import_module("streamcheck_recordings").__path__
    return Path(folder, f"{name}.jsonl").read_bytes()
