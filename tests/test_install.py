"""The package as users get it: installed outside the checkout."""

import os
import pty
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import httpx
import pytest

from streamcheck.commands import COMMANDS
from tests.processes import eventually
from tests.rig.servers import CACHE, free_port

pytestmark = pytest.mark.install

ROOT = Path(__file__).parents[1]


def wheel(folder):
    subprocess.run(["uv", "build", "--quiet", "--out-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def git_url(_):
    return f"git+{ROOT.as_uri()}"


@pytest.fixture(scope="module", params=[wheel, git_url])
def venv(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    venv = folder / "venv"
    subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, venv], check=True)
    source = request.param(folder)
    subprocess.run(["uv", "pip", "install", "--quiet", "--python", venv, source], check=True)
    return venv


def test_the_sample_shows_with_nothing_heavy_imported(tmp_path, venv):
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


def test_the_examples_in_the_help_run(tmp_path, venv):
    """`serve` stands in for the user's servers. Only `capture --local` needs a GPU."""
    ports = {usual: str(free_port()) for usual in ("8000", "8001", "8787")}
    variables = os.environ | {"STREAMCHECK_CACHE": str(CACHE)}

    def start(*arguments, **settings):
        settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | settings
        command = [venv / "bin/streamcheck", *arguments]
        return subprocess.Popen(command, cwd=tmp_path, env=variables, text=True, **settings)

    def examples_of(name):
        page = start(name, "--help").communicate()[0].replace("\\\n", "")
        text = page.partition("Examples:\n")[2].partition("\n\n")[0]
        text = re.sub("|".join(ports), lambda port: ports[port[0]], text)
        return [shlex.split(line)[1:] for line in text.splitlines() if "--local" not in line]

    def ask(port):
        body = {"messages": [{"role": "user", "content": "Two plus three?"}], "stream": True}
        with suppress(httpx.TransportError):
            return httpx.post(f"http://127.0.0.1:{port}/v1/chat/completions", json=body).is_success

    def run_to_its_end(arguments):
        process = start(*arguments)
        output, errors = process.communicate()
        assert (process.returncode in (0, 1), bool(output)) == (True, True), (arguments, errors)

    def run_until_it_answers(arguments):
        with start(*arguments) as process:
            has_answered = eventually(lambda: ask(ports["8787"]))
            process.terminate()
            errors = process.communicate()[1]
        assert (has_answered, process.returncode) == (True, 0), (arguments, errors)

    def run_in_a_terminal(arguments):
        ours, theirs = pty.openpty()
        with start(*arguments, stdin=theirs, stdout=theirs, stderr=theirs) as process:
            os.close(theirs)
            shown = b""
            while b"think" not in shown:
                shown += os.read(ours, 65536)
            os.write(ours, b"q")
            with suppress(OSError), os.fdopen(ours, "rb") as rest:
                rest.read()
        assert process.returncode == 0

    with ExitStack() as servers:
        for port in (ports["8000"], ports["8001"]):
            server = servers.enter_context(start("serve", "answer", "--port", port))
            servers.callback(server.terminate)
            assert eventually(partial(ask, port))
        runners = {"proxy": run_until_it_answers, "serve": run_until_it_answers}
        runners["tui"] = run_in_a_terminal
        # An example of `capture` sends what the proxy has recorded.
        for name in sorted(COMMANDS, key=lambda name: name != "proxy"):
            examples = examples_of(name)
            assert examples
            for arguments in examples:
                runners.get(name, run_to_its_end)(arguments)
