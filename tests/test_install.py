"""The package as users get it: installed outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.install

ROOT = Path(__file__).parents[1]


def wheel(folder):
    subprocess.run(["uv", "build", "--quiet", "--out-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def git_url(_):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_sample_shows_with_nothing_heavy_imported(tmp_path, source):
    venv = tmp_path / "venv"
    subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, venv], check=True)
    subprocess.run(
        ["uv", "pip", "install", "--quiet", "--python", venv, source(tmp_path)], check=True
    )
    done = subprocess.run(
        [venv / "bin/streamcheck", "replay", "--parser", "qwen3"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"},
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    assert 'reasoning "e." never reached the client' in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "streamcheck" in imported
    assert imported.isdisjoint({"transformers", "torch", "textual", "httpx"})
    assert not list(venv.glob("lib/*/site-packages/torch"))
