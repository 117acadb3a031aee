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
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import streamcheck_parsers
from streamcheck.engines.child_process import ChildProcess
from streamcheck.engines.environments import Environment
from streamcheck.engines.parser_under_test import WorkerFailed
from streamcheck.engines.worker_log import WorkerLog
from streamcheck.model.wording import shorten
from streamcheck_parsers.boundary import Unreplayable
from streamcheck_parsers.worker.left_out import Needed
from streamcheck_parsers.worker.progress import PICKLE_PROTOCOL, PROGRESS

_PACKAGE = Path(streamcheck_parsers.__file__).parent
_FRAME = re.compile(r'File "(.+)", line (\d+) in (\S+)')
_GRACE_SECONDS = 5
_TRIM_SECONDS = 0.05
_KEY_VARIABLES = ("_API_KEY", "_AUTH_TOKEN")


class NeedsFullInstall(Unreplayable):
    """A call used something that a small install leaves out, so its worker has been ended."""


class SourceChanged(Exception):
    """The parser has been edited, so whatever is being done with it is no longer wanted."""


class Worker:
    def __init__(
        self, environment: Environment, step_seconds: float, before_call: Callable[[], None]
    ) -> None:
        self._before_call = before_call
        self.needed: Needed | None = None
        """What it lacked, if it was ended for that."""
        self._step_seconds = step_seconds
        self._folder = tempfile.TemporaryDirectory(
            prefix="streamcheck-", ignore_cleanup_errors=True
        )
        self._progress = Path(self._folder.name, "progress")
        self._progress.write_bytes(PROGRESS.pack(-1, -1))
        self._log = WorkerLog(Path(self._folder.name, "log"))
        command = [environment.python, str(_PACKAGE / "worker/start.py"), str(self._progress)]
        # No parser needs a key, and what a parser prints may be shown.
        variables = {k: v for k, v in os.environ.items() if not k.endswith(_KEY_VARIABLES)}
        variables.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
        with self._log.path.open("ab") as log:
            self._child = ChildProcess(
                [*command, *filter(None, [environment.checkout])],
                stderr=log,
                env=variables | {"PYTHONUNBUFFERED": "1"},
            )
        self._process = self._child.popen
        self._answers: SimpleQueue[tuple[bool, Any]] = SimpleQueue()
        self._unread_answers = 0
        self._is_in_call = False
        self._stop_trimming = threading.Event()
        self._lock = threading.RLock()  # A live capture and its debugger share a worker.
        threading.Thread(target=self._listen, daemon=True).start()
        self._trimmer = threading.Thread(target=self._trim_log, daemon=True)
        self._trimmer.start()

    @property
    def alive(self) -> bool:
        return self._child.alive

    def log(self) -> str:
        return self._log.start()

    def send(self, method: str, *arguments: object) -> None:
        """Start a call whose answer is not needed, so that it runs while we do something else."""
        # If the worker has died, the write fails silently here and `_wait` reports it.
        with self._lock, suppress(OSError, ValueError):
            self._unread_answers += 1
            self._child.stdin.write(pickle.dumps((method, arguments), PICKLE_PROTOCOL))
            self._child.stdin.flush()

    def call(
        self,
        method: str,
        *arguments: object,
        timeout: float,
        meanwhile: Callable[[], None] | None = None,
    ) -> Any:
        """Call a method of the worker's `Service`, and return its result.

        `timeout` limits the time outside steps, such as imports. Each step has its own limit.
        `meanwhile` is called while the worker is busy, and must not use the worker.
        """
        self._before_call()
        with self._lock:
            self.send(method, *arguments)
            self._is_in_call = True
            if meanwhile:
                meanwhile()
            while self._unread_answers:
                succeeded, answer = self._wait(timeout)
                self._unread_answers -= 1
            self._is_in_call = False
        if isinstance(answer, Needed):
            self.needed = answer
            self._child.kill()
            raise NeedsFullInstall(f"it needs {answer.module}, which the small install leaves out")
        if not succeeded:
            raise Unreplayable(answer)
        return answer

    def close(self) -> None:
        """Let the worker shut its engine down. If a call was interrupted, it may be stuck in it."""
        try:
            with suppress(OSError, subprocess.TimeoutExpired):
                self._child.stdin.close()
                self._process.wait(0 if self._is_in_call else _GRACE_SECONDS)
        finally:
            self._child.kill()
            self._stop_trimming.set()
            self._folder.cleanup()

    def _trim_log(self) -> None:
        while not self._stop_trimming.wait(_TRIM_SECONDS) and self.alive:
            self._log.trim()

    def _listen(self) -> None:
        with self._child.stdout as answers, suppress(EOFError, OSError, pickle.UnpicklingError):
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
                self._stop_trimming.set()
                self._trimmer.join()
                # On this signal the worker prints where it is, even from inside a C loop.
                self._process.send_signal(
                    signal.SIGABRT if sys.platform != "win32" else signal.SIGTERM
                )
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(_GRACE_SECONDS)
                self._child.kill()
                detail = f"killed after {limit:g} s{self._describe_last_frame()}"
                raise WorkerFailed("it hung", detail, *position)

    def _describe_last_frame(self) -> str:
        frames = _FRAME.findall(self._log.end().rpartition("Fatal Python error")[2])
        library = (sys.base_prefix + os.sep + "lib", str(_PACKAGE))
        parser_frames = [
            f for f in frames if "site-packages" in f[0] or not f[0].startswith(library)
        ]
        if not parser_frames:
            return ""
        file, line, function = parser_frames[0]
        return f", in {function} ({Path(file).name}, line {line})"

    def _describe_exit(self) -> str:
        self._child.kill()
        code = self._process.returncode
        how = (
            (signal.strsignal(-code) or f"signal {-code}").lower()
            if code < 0
            else f"exit code {code}"
        )
        last_line = self._log.end().strip().rpartition("\n")[2]
        return how + (
            self._describe_last_frame()
            or (f", after {shorten(last_line, 200)}" if last_line else "")
        )
