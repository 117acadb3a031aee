"""What every command shares: its imports, its pipes and its completion."""

import os
import subprocess
import sys

import pytest


def test_a_command_does_not_import_the_others(cli):
    lines = cli("replay", PYTHONPROFILEIMPORTTIME="1").stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "streamcheck.analysis.check" in imported
    ours = {f"streamcheck.{n}" for n in ("capture", "proxy", "reporting", "sweeping", "tui")}
    assert not imported & {*ours, "httpx", "pydantic", "textual", "transformers", "uvicorn"}


@pytest.mark.parametrize(
    "command",
    [
        "--help",
        "--version",
        "replay",
        "check stop-leak --format json",
        "sweep answer --parser qwen3",
        "explain desync",
        "samples",
    ],
)
def test_a_closed_pipe_ends_quietly(command):
    unread, pipe = os.pipe()
    os.close(unread)
    arguments = [sys.executable, "-m", "streamcheck", *command.split()]
    done = subprocess.run(arguments, stdout=pipe, stderr=subprocess.PIPE)
    os.close(pipe)
    assert done.stderr == b""


@pytest.mark.parametrize(
    ("typed", "offered"), [("rep", ["replay", "report"]), ("check --fail-on w", ["warning"])]
)
def test_the_shell_is_offered_completions(cli, typed, offered):
    line = {"COMP_WORDS": f"streamcheck {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert cli(_STREAMCHECK_COMPLETE="complete_bash", **line).stdout.split() == offered
