"""Whatever goes wrong around a command, it ends with one line and an exit code that is not 1."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from streamcheck.sources.folders import list_streams
from streamcheck.sources.samples import read_sample
from tests.processes import descendants, eventually, running, start

MEMORY_LIMIT = [(resource.RLIMIT_AS, (400 << 20, 400 << 20))]


def finish(process, stdin=None):
    stdout, stderr = process.communicate(stdin, timeout=120)
    return process.returncode, stdout, stderr


@pytest.fixture
def at_start(tmp_path, monkeypatch):
    """Run some code in the command's process before streamcheck does anything."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return (tmp_path / "sitecustomize.py").write_text


@pytest.mark.parametrize("command", ["--help", "check stop-leak", "check answer --format json"])
def test_output_to_a_full_disk(command):
    with Path("/dev/full").open("w") as full:
        line = b"streamcheck: cannot write the output: no space left on device\n"
        assert finish(start(*command.split(), stdout=full)) == (2, None, line)
        assert finish(start(*command.split(), stdout=full, stderr=full))[0] == 2


def test_a_small_input_needs_little_memory():
    process = start("check", "-", stdin=subprocess.PIPE, limits=MEMORY_LIMIT)
    assert finish(process, read_sample("answer"))[::2] == (0, b"")


def test_a_file_too_large_for_the_memory_does_not_stop_the_others(tmp_path):
    with (tmp_path / "big").open("wb") as file:
        file.truncate(500 << 20)
    code, stdout, stderr = finish(
        start("check", "big", "answer", cwd=tmp_path, limits=MEMORY_LIMIT)
    )
    assert (code, stderr) == (2, b"streamcheck: big: out of memory\n")
    assert stdout.startswith(b"answer: no faults found")
    process = start("report", "big", "-o", "a.md", cwd=tmp_path, limits=MEMORY_LIMIT)
    assert finish(process) == (2, b"", b"streamcheck: out of memory\n")


@pytest.mark.parametrize(
    ("rest", "code", "stderr"),
    [
        ("check - <&-", 2, b"streamcheck: standard input is closed: name a file\n"),
        ("check stop-leak --format json >&-", 1, b""),
        ("check missing 2>&-", 2, b""),
    ],
)
def test_a_closed_standard_stream(rest, code, stderr):
    done = subprocess.run(
        f"{sys.executable} -m streamcheck {rest}", shell=True, capture_output=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (code, b"", stderr)


def test_a_file_name_that_is_not_utf_8(cli, refused, tmp_path):
    name = os.fsdecode(b"caf\xe9.jsonl")
    (tmp_path / name).write_bytes(read_sample("answer"))
    parser = f"{Path(__file__).parents[2]}/examples/my_parser.py:MyParser"
    assert cli("check", name).stdout.startswith("caf\\udce9.jsonl: no faults found")
    assert "not valid UTF-8" in refused("sweep", name, "-p", parser, "--baseline", "known.json")


def test_ctrl_c_during_the_imports(at_start):
    hook = "lambda event, a: event == 'import' and a[0] == 'typer' and os.kill(os.getpid(), 2)"
    at_start(f"import os, sys; sys.addaudithook({hook})")
    assert finish(start("replay")) == (130, b"", b"streamcheck: interrupted\n")


def test_a_bug_of_ours_exits_with_70(at_start):
    at_start("import streamcheck.commands.judging as j; j.check = lambda *_: {}['\\x1b']")
    code, _, stderr = finish(start("check", "answer"))
    assert code == 70
    assert b"KeyError" in stderr
    assert b"The input was answer\nstreamcheck: this is a bug" in stderr


def test_what_a_folder_cannot_give_is_listed_so_that_it_gets_its_error(tmp_path, monkeypatch):
    def scandir(path, real=os.scandir):  # Permissions would not stop root.
        if path.endswith("private"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    (tmp_path / "private").mkdir()
    (tmp_path / "gone.sse").symlink_to("nowhere")
    (tmp_path / "empty.jsonl.part").touch()
    monkeypatch.setattr(os, "scandir", scandir)
    names = [Path(name).name for name in list_streams(str(tmp_path)).streams]
    assert names == ["empty.jsonl.part", "gone.sse", "private"]


def write_parser(folder, body):
    source = f"import re\nclass P:\n  def step(self, text, token_ids, finished):\n    {body}\n"
    (folder / "p.py").write_text(source)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_worker_that_holds_the_gil_dies_with_the_command(tmp_path, monkeypatch, how):
    write_parser(tmp_path, "open('stuck', 'w'); re.match('(a+)+b', 'a' * 99)")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    process = start("replay", "answer", "-p", "p.py:P", "--step-timeout", 600, cwd=tmp_path)
    assert eventually((tmp_path / "stuck").exists)
    workers = descendants(process.pid)
    process.send_signal(how)
    assert finish(process) == (-how if how == signal.SIGKILL else 128 + how, b"", b"")
    assert workers
    assert eventually(lambda: not any(map(running, workers)))
    assert how == signal.SIGKILL or not list(tmp_path.glob("streamcheck-*"))


def test_a_parser_that_prints_without_end_is_shown_in_part(cli, tmp_path):
    write_parser(tmp_path, "while True: print('x' * 999)")
    done = cli("replay", "answer", "-p", "p.py:P", "--step-timeout", 2)
    assert done.returncode == 2
    assert "killed after 2 s, in step (p.py, line 4)" in done.stderr
    assert "(the output after the first 1 MiB is left out)" in done.stderr
    assert len(done.stderr) < 2 << 20
