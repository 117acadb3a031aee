"""Runs an exported file with the real pytest, in an engine's interpreter that may not have it."""

import os
import re
import subprocess
from pathlib import Path

import pytest

# Our own packages come last, so that they add pytest and replace nothing of the engine's.
_RUN = "import sys; sys.path.append(sys.argv.pop(1)); import pytest; pytest.main()"


def exported_outcomes(python, file, *more_paths):
    """Return "passes" or "fails" for each test in the file."""
    options = ["-v", "--tb=no", "--disable-plugin-autoload", "-p", "no:cacheprovider", file.name]
    done = subprocess.run(
        [python, "-B", "-c", _RUN, Path(pytest.__file__).parents[1], *options],
        cwd=file.parent,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, more_paths))},
        capture_output=True,
        text=True,
    )
    assert "error" not in done.stdout.splitlines()[-1], done.stdout
    found = re.findall(r"(?m)\] (PASSED|FAILED)", done.stdout)
    return ["passes" if each == "PASSED" else "fails" for each in found]
