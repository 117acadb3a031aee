"""Starts a subprocess that never outlives streamcheck, however either of them ends.

A child cannot be trusted to notice that its parent is gone: a regular expression that backtracks
holds the GIL, so none of its threads run. So each child has a guard, which is a shell that waits on
a pipe from us. The system closes that pipe when we die, even of `kill -9`, and the guard then kills
the child's process group.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO

_GUARD_SCRIPT = 'read -r line; kill -s KILL -- "-$0"'


class ChildProcess:
    """A process with pipes for its standard input and output. Ctrl-C does not reach it."""

    def __init__(
        self,
        command: Sequence[str],
        stderr: IO[bytes] | int = subprocess.DEVNULL,
        env: Mapping[str, str] | None = None,
        stdout: IO[bytes] | int = subprocess.PIPE,
    ) -> None:
        self._killing = threading.Lock()
        self._killed = False
        self._guard: subprocess.Popen[bytes] | None = None
        creation_flags = 0
        if sys.platform == "win32":
            creation_flags = subprocess.CREATE_NEW_PROCESS_GROUP
        self.popen = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=stderr,
            env=env,
            start_new_session=True,
            creationflags=creation_flags,
        )
        assert self.popen.stdin
        self.stdin: IO[bytes] = self.popen.stdin
        if sys.platform != "win32":
            try:
                self._guard = subprocess.Popen(
                    ["/bin/sh", "-c", _GUARD_SCRIPT, str(self.popen.pid)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env={},
                    start_new_session=True,
                )
            except BaseException:
                self.kill()
                raise

    @property
    def stdout(self) -> IO[bytes]:
        assert self.popen.stdout, "its output goes to a file"
        return self.popen.stdout

    @property
    def alive(self) -> bool:
        return self.popen.poll() is None

    def kill(self) -> None:
        """Kill the child and all that it has started, and wait for it. Any thread may call this."""
        with self._killing:
            if self._killed:  # By now, another process may have the same ID.
                return
            self._killed = True
            with suppress(ProcessLookupError, PermissionError):
                if sys.platform == "win32":
                    self.popen.kill()
                else:
                    os.killpg(self.popen.pid, signal.SIGKILL)
            if self._guard:
                self._guard.kill()
                self._guard.communicate()
            self.popen.wait()
