"""Starts the subprocess that runs `check` on finished recordings, and sends it jobs.

Checking is CPU-bound, so on a thread it would compete with the event loop for the GIL.
"""

import pickle
import subprocess
import sys
import threading
from contextlib import suppress

from streamcheck.proxy.checker_process import CheckJob, CheckOutcome, not_checked

_RUN_MAIN = "import sys; from streamcheck.proxy.checker_process import main; main(*sys.argv[1:])"


class Checker:
    def __init__(self, tokenizer: str | None) -> None:
        arguments = [tokenizer] if tokenizer else []
        self._command = [sys.executable, "-P", "-c", _RUN_MAIN, *arguments]
        self._lock = threading.Lock()
        self._closed = False
        self._process = self._start()

    def check(self, job: CheckJob) -> CheckOutcome:
        """Run one job, and wait for its outcome. Jobs from several threads run one at a time.

        If the subprocess dies, this job is reported as not checked, and the next job restarts it.
        """
        with self._lock:
            if self._process.poll() is not None and not self._closed:
                self._process = self._start()
            process = self._process
            assert process.stdin
            assert process.stdout
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                pickle.dump(job, process.stdin)
                process.stdin.flush()
                outcome: CheckOutcome = pickle.load(process.stdout)
                return outcome
            process.kill()
            process.wait()
            why = "the proxy was stopped" if self._closed else "the checker process died"
            return not_checked(job, why)

    def close(self) -> None:
        """Kill the subprocess. Jobs that are still waiting are reported as not checked."""
        self._closed = True
        self._process.kill()

    def _start(self) -> subprocess.Popen[bytes]:
        # A new session keeps Ctrl-C from the subprocess, which must still check the last streams.
        return subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
