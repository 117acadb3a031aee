"""The real command in a real terminal."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile

import pytest

import streamcheck
from tests.processes import eventually
from tests.streams import found

pytestmark = pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")


class Tmux:
    def __init__(self, socket, folder):
        self._command, self._folder = ["tmux", "-u", "-S", socket, "-f", os.devnull], folder

    def __call__(self, *arguments):
        return subprocess.run(
            [*self._command, *arguments], capture_output=True, encoding="utf-8"
        ).stdout

    def start(self, arguments, before=""):
        command = f"{before} PYTHONUTF8=1 {shlex.quote(sys.executable)} -m streamcheck {arguments}"
        self(
            "new",
            "-d",
            "-x",
            "80",
            "-y",
            "24",
            "-c",
            self._folder,
            f"{command}; echo exit $?; sleep 60",
        )

    def sees(self, words):
        assert eventually(lambda: words in self("capture-pane", "-p")), self("capture-pane", "-p")


@pytest.fixture
def tmux(tmp_path):
    with tempfile.TemporaryDirectory() as short:  # A socket's path has a low limit.
        server = Tmux(f"{short}/s", tmp_path)
        yield server
        server("kill-server")


def test_a_piped_stream_takes_keys_and_quits_to_a_clean_terminal(tmux, tmp_path):
    (tmp_path / "saved").write_text('data: {"choices": [{"delta": {"content": "a</think>"}}]}\n')
    tmux.start("tui -", before="cat saved |")
    tmux.sees("C a</think>")
    tmux("send-keys", "3")
    tmux.sees("3 Findings")
    tmux("send-keys", "q")
    tmux.sees("exit 0")
    assert tmux("capture-pane", "-p").split() == ["exit", "0"]
    assert tmux("display", "-p", "#{alternate_on}#{mouse_any_flag}#{cursor_flag}").strip() == "001"


def test_keys_typed_ahead_are_not_lost(tmux):
    tmux.start("tui")
    tmux.sees("1 Chunk 1")
    tmux("send-keys", *"nnnnn", "p", "qwen3", "Enter")
    tmux.sees("✗ R e.")
    tmux.sees("1 Chunk 17")


def test_a_what_if_on_the_command_line_holds_for_each_file(tmux, tmp_path):
    (tmp_path / "a").write_text("Easy.</think>Five.")
    (tmp_path / "b").write_text("<think>Hard.</think>Six.")
    tmux.start("tui --raw a b --stop STOP")
    tmux.sees('file 1 of 2 · what if: stop "STOP"')
    tmux("send-keys", "f")
    tmux.sees('file 2 of 2 · what if: stop "STOP"')


def test_a_file_that_cannot_be_read_gets_one_line(tmux):
    tmux.start("tui nowhere")
    tmux.sees("exit 2")
    assert tmux("capture-pane", "-p").strip().splitlines()[:-1] == [
        "streamcheck: nowhere: no such file or directory"
    ]


def test_a_capture_is_shown_while_it_arrives_and_kept_on_quitting(tmux, server, tmp_path):
    server.failure = "hang"
    tmux.start(f"capture Hi --url {server.url} -o out --tui -p none")
    tmux.sees("3 chunks so far")
    tmux.sees("1 Chunk 3")
    tmux("send-keys", "q")
    tmux.sees("exit 130")
    assert found(streamcheck.check(tmp_path / "out"), "error", "warning", "note") == [
        ("aborted", "note", 3)
    ]


def test_a_whole_capture(tmux, server):
    tmux.start(f"capture Hi --url {server.url} -o out --tui")
    tmux.sees("■ stop")
    tmux.sees("chunks ·")
    tmux("send-keys", "q")
    tmux.sees("Recorded in out.\nexit 0")


def test_a_capture_that_fails_gets_its_line(tmux, server):
    server.routes["/v1/chat/completions"] = 500, {"message": "Oh no"}
    tmux.start(f"capture Hi --url {server.url} --tui")
    tmux.sees("exit 2")
    tmux.sees("HTTP 500: Oh no")
