"""Starts a worker process, calls it, and reports it if it hangs or dies."""

import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import streamcheck_parsers
from streamcheck.engines.environments import Environment
from streamcheck.engines.parser_under_test import WorkerFailed
from streamcheck.model.wording import shorten
from streamcheck_parsers.boundary import Unreplayable
from streamcheck_parsers.worker.progress import PICKLE_PROTOCOL, PROGRESS

_PACKAGE = Path(streamcheck_parsers.__file__).parent
_FRAME = re.compile(r'File "(.+)", line (\d+) in (\S+)')
_GRACE_SECONDS = 5
_KEY_VARIABLES = ("_API_KEY", "_AUTH_TOKEN")


class Worker:
    def __init__(self, environment: Environment, step_seconds: float) -> None:
        self._step_seconds = step_seconds
        self._folder = tempfile.TemporaryDirectory(
            prefix="streamcheck-", ignore_cleanup_errors=True
        )
        self._progress = Path(self._folder.name, "progress")
        self._progress.write_bytes(PROGRESS.pack(-1, -1))
        self._log = Path(self._folder.name, "log")
        command = [environment.python, str(_PACKAGE / "worker/start.py"), str(self._progress)]
        # No parser needs a key, and what a parser prints may be shown.
        variables = {k: v for k, v in os.environ.items() if not k.endswith(_KEY_VARIABLES)}
        variables.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [*command, *filter(None, [environment.checkout])],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=variables | {"PYTHONUNBUFFERED": "1"},
                start_new_session=True,  # So that Ctrl-C reaches only us, and we can end them all.
            )
        self._answers: SimpleQueue[tuple[bool, Any]] = SimpleQueue()
        self._unread_answers = 0
        self._killed = False
        self._lock = threading.RLock()  # A live capture and its debugger share a worker.
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def log(self) -> str:
        return self._log.read_text(encoding="utf-8", errors="replace")

    def send(self, method: str, *arguments: object) -> None:
        """Start a call whose answer is not needed, so that it runs while we do something else."""
        assert self._process.stdin
        # If the worker has died, the write fails silently here and `_wait` reports it.
        with self._lock, suppress(OSError, ValueError):
            self._unread_answers += 1
            self._process.stdin.write(pickle.dumps((method, arguments), PICKLE_PROTOCOL))
            self._process.stdin.flush()

    def call(self, method: str, *arguments: object, timeout: float) -> Any:
        """Call a method of the worker's `Service`, and return its result.

        `timeout` limits the time outside steps, such as imports. Each step has its own limit.
        """
        with self._lock:
            self.send(method, *arguments)
            while self._unread_answers:
                succeeded, answer = self._wait(timeout)
                self._unread_answers -= 1
        if not succeeded:
            raise Unreplayable(answer)
        return answer

    def close(self) -> None:
        assert self._process.stdin
        try:
            with suppress(OSError, subprocess.TimeoutExpired):
                self._process.stdin.close()
                self._process.wait(_GRACE_SECONDS)
        finally:
            self._kill()
            self._folder.cleanup()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as answers, suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                self._answers.put(pickle.load(answers))

    def _wait(self, timeout: float) -> tuple[bool, Any]:
        position, since = (-1, -1), time.monotonic()
        while True:
            with suppress(Empty):
                return self._answers.get(timeout=0.1)
            alive = self.alive
            now = PROGRESS.unpack(self._progress.read_bytes())
            if now != position:
                position, since = now, time.monotonic()
            limit = self._step_seconds if position[0] >= 0 else timeout
            if not alive:
                raise WorkerFailed("its process died", self._describe_exit(), *position)
            if time.monotonic() - since > limit:
                # On this signal the worker prints where it is, even from inside a C loop.
                self._process.send_signal(
                    signal.SIGABRT if sys.platform != "win32" else signal.SIGTERM
                )
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(_GRACE_SECONDS)
                self._kill()
                detail = f"killed after {limit:g} s{self._describe_last_frame()}"
                raise WorkerFailed("it hung", detail, *position)

    def _describe_last_frame(self) -> str:
        frames = _FRAME.findall(self.log().rpartition("Fatal Python error")[2])
        library = (sys.base_prefix + os.sep + "lib", str(_PACKAGE))
        parser_frames = [
            f for f in frames if "site-packages" in f[0] or not f[0].startswith(library)
        ]
        if not parser_frames:
            return ""
        file, line, function = parser_frames[0]
        return f", in {function} ({Path(file).name}, line {line})"

    def _describe_exit(self) -> str:
        self._kill()
        code = self._process.returncode
        how = (
            (signal.strsignal(-code) or f"signal {-code}").lower()
            if code < 0
            else f"exit code {code}"
        )
        last_line = self.log().strip().rpartition("\n")[2]
        return how + (
            self._describe_last_frame()
            or (f", after {shorten(last_line, 200)}" if last_line else "")
        )

    def _kill(self) -> None:
        if not self._killed:  # Kill only once: later, the process ID may have been reused.
            self._killed = True
            with suppress(ProcessLookupError, PermissionError):
                if sys.platform == "win32":
                    self._process.kill()
                else:
                    os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
