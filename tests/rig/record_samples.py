"""Captures the bundled samples from real servers: `uv run python -m tests.rig.record_samples`."""

import json
import subprocess
import sys
from pathlib import Path

from tests.rig import script
from tests.rig.engines import BOTH_PARSERS, serving

FOLDER = Path(__file__).parents[2] / "recordings"
WITH_TOOLS = ("--extra", json.dumps({"tools": script.TOOLS}))

SERVERS = {
    ("0.20.0", *BOTH_PARSERS): {
        "stop-leak": (script.SUM, "--stop", "STOP"),
        "answer": (script.SUM, "--twin"),
    },
    ("0.20.0", *BOTH_PARSERS, "--stream-interval", "4"): {"interval-loss": (script.JAPANESE,)},
    ("0.35.0", *BOTH_PARSERS): {
        "broken-call": (script.TIDE, "--stop", "Question:", *WITH_TOOLS),
        "calls": (script.BOTH, *WITH_TOOLS),
        "unicode": (script.JAPANESE,),
    },
    ("0.35.0",): {"no-parser": (script.SUM,)},
}

if __name__ == "__main__":
    for server, samples in SERVERS.items():
        with serving(*server) as url:
            for name, arguments in samples.items():
                path = FOLDER / f"{name}.jsonl"
                capture = [sys.executable, "-m", "streamcheck", "capture", *arguments]
                subprocess.run([*capture, "--url", url, "-o", path, "--force"], check=True)
                path.chmod(0o644)
