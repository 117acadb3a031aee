"""Our end of the process that judges. On a thread, its work would hold up the event loop."""

import pickle
import subprocess
import sys
import threading
from contextlib import suppress

from streamcheck.proxy.verdicts import Case, Verdict, unjudged

_SERVE = "import sys; from streamcheck.proxy.verdicts import serve; serve(*sys.argv[1:])"


class Judge:
    def __init__(self, tokenizer: str | None) -> None:
        self._command = [sys.executable, "-P", "-c", _SERVE, *filter(None, [tokenizer])]
        self._lock = threading.Lock()
        self._closed = False
        self._process = self._start()

    def verdict(self, case: Case) -> Verdict:
        with self._lock:
            if self._process.poll() is not None and not self._closed:
                self._process = self._start()
            process = self._process
            assert process.stdin
            assert process.stdout
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                pickle.dump(case, process.stdin)
                process.stdin.flush()
                verdict: Verdict = pickle.load(process.stdout)
                return verdict
            process.kill()
            process.wait()
            return unjudged(case, "the proxy was stopped" if self._closed else "the judge died")

    def close(self) -> None:
        """Whatever still waits for a verdict gets none."""
        self._closed = True
        self._process.kill()

    def _start(self) -> subprocess.Popen[bytes]:
        # In a session of its own it outlives Ctrl-C, to judge the streams that were in flight.
        return subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
