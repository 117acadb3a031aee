"""The JSON that streamcheck gives for every sample and scenario, frozen in `results/`.

After a change that corrects a result, `uv run python -m tests.frozen.results` writes the files
again. Read their diff before you commit it: each line that changes is a change for users.
"""

import json
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
RESULTS = HERE / "results"
SAMPLES = ["stop-leak", "interval-loss", "broken-call", "answer", "calls", "unicode", "no-parser"]
SCENARIOS = (HERE / "scenarios.txt").read_text().split()
RELEASED_RECORDINGS = ["tests/frozen/10da9fa/stream.jsonl", "tests/frozen/10da9fa/steps.jsonl"]
"""The first release wrote these: one from a vLLM server, and one from a local engine."""
FAULTY = "examples/my_parser.py:MyParser"

COMMANDS = {
    "check": ["check", *SAMPLES, *SCENARIOS],
    "replay-samples": ["replay", *SAMPLES, "-p", "qwen3", "-p", FAULTY],
    "replay-samples-stopped": ["replay", *SAMPLES, "-p", FAULTY, "--stop", "e.", "--steps", "1,9"],
    "replay-samples-truncated": ["replay", *SAMPLES, "-p", "qwen3", "--max-tokens", "12"],
    "replay-scenarios": ["replay", *SCENARIOS, "--stream-interval", "12", "--stop", "STOP"],
    "replay-released": ["replay", *RELEASED_RECORDINGS, "-p", FAULTY],
    "sweep": ["sweep", "stop-leak", "unicode", "scenario:qwen3/reasoning", "-p", FAULTY],
}
_PROSE = {"message", "why", "traceback"}
"""The keys whose wording may change in any release."""


def run(name):
    """Return the objects that one of the commands prints, without their prose."""
    command = [sys.executable, "-m", "streamcheck", *COMMANDS[name], "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=HERE.parents[1])
    assert (done.returncode in (0, 1), done.stderr) == (True, "")
    return [json.loads(line, object_hook=_without_prose) for line in done.stdout.splitlines()]


def _without_prose(fields):
    return {key: value for key, value in fields.items() if key not in _PROSE}


if __name__ == "__main__":
    for name in COMMANDS:
        lines = (json.dumps(each, ensure_ascii=False, separators=(",", ":")) for each in run(name))
        (RESULTS / f"{name}.jsonl").write_text("\n".join(lines) + "\n", encoding="utf-8")
