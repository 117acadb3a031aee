"""Runs the real command in a process that is forked from one which has already done its imports.

The imports take most of a short command's time, and the tests run over a thousand commands.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

_TIMEOUT_SECONDS = 600
_NOT_IMPORTED = (".tui.", ".servers.", "_process", "pytest_plugin", "__main__")
"""These are seldom needed, or are programs of their own."""


class Forker:
    def __init__(self, environment):
        self._environment = environment
        self._lock = threading.Lock()
        self._process = subprocess.Popen(
            [sys.executable, __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            text=True,
        )

    def close(self):
        self._process.communicate()

    def run(self, arguments, stdin, cwd, environment):
        """Return None if the command needs a new interpreter, or another thread has this one."""
        changed = {name for name, _ in environment.items() ^ self._environment.items()}
        is_read_at_start = any(
            name.startswith(("PYTHON", "LC_", "LANG", "HF_")) for name in changed
        )
        if is_read_at_start or not self._lock.acquire(blocking=False):
            return None
        try:
            with tempfile.TemporaryDirectory() as folder:
                files = [Path(folder, name) for name in ("in", "out", "err")]
                files[0].write_text(stdin, encoding="utf-8", newline="")
                job = [arguments, list(map(str, files)), str(cwd), environment]
                print(json.dumps(job), file=self._process.stdin, flush=True)
                code = int(self._process.stdout.readline())
                outputs = (file.read_text(encoding="utf-8") for file in files[1:])
                return subprocess.CompletedProcess(arguments, code, *outputs)
        finally:
            self._lock.release()


def _import_the_commands():
    import importlib
    import pkgutil

    import typer

    import streamcheck
    from streamcheck.families import builtin_families

    for module in pkgutil.walk_packages(streamcheck.__path__, "streamcheck."):
        if not any(part in module.name for part in _NOT_IMPORTED):
            importlib.import_module(module.name)
    for name in ("httpcore", "jsonschema", "platformdirs", "regex"):
        importlib.import_module(name)
    builtin_families()

    def command(name: str = ""): ...

    # typer imports much of what it needs only when it parses an option.
    (app := typer.Typer()).command()(command)
    app([], standalone_mode=False)


def _fork_for_each_job():
    """It returns only in a child, which is then set up as if it had been started for its job."""
    jobs, codes = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    for line in jobs:
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=codes, flush=True)
            continue
        jobs.close()
        codes.close()
        arguments, files, cwd, environment = json.loads(line)
        for number, file in enumerate(files):
            opened = os.open(
                file, os.O_WRONLY | os.O_CREAT | os.O_APPEND if number else os.O_RDONLY
            )
            os.dup2(opened, number)
            os.close(opened)
        os.chdir(cwd)
        os.environ.clear()
        os.environ.update(environment)
        sys.argv[1:], sys.path[0], tempfile.tempdir = arguments, cwd, None
        signal.alarm(_TIMEOUT_SECONDS)
        return
    sys.exit()


if __name__ == "__main__":
    import gc

    from streamcheck.__main__ import main

    _import_the_commands()
    gc.freeze()
    _fork_for_each_job()
    main()
