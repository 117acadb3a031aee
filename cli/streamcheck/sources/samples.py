"""The recordings that ship with streamcheck. `tests/rig/record_samples.py` makes them."""

from importlib import import_module
from pathlib import Path

DEFAULT = "stop-leak"

SAMPLES = {
    DEFAULT: "vLLM 0.20.0 with a stop string: the reasoning's end is lost and </think> leaks",
    "interval-loss": "vLLM 0.20.0 at stream interval 4: Japanese and emoji, and a lost crab",
    "broken-call": "vLLM 0.35.0 with a stop string: <tool_call> leaks, the arguments gain a brace",
    "answer": "vLLM 0.20.0, healthy: reasoning and an answer, with the non-streamed twin",
    "calls": "vLLM 0.35.0, healthy: reasoning and two calls",
    "unicode": "vLLM 0.35.0, healthy: Japanese and emoji, split over tokens",
    "no-parser": "vLLM 0.35.0 started without parsers: all the markup stays in the content",
}


def read_sample(name: str) -> bytes:
    [folder] = import_module("streamcheck_recordings").__path__  # importlib.resources is slow.
    return Path(folder, f"{name}.jsonl").read_bytes()
