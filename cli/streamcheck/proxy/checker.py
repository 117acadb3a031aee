"""The queue of finished recordings, and the subprocesses that run `check` on them.

Checking is CPU-bound, so on a thread it would compete with the event loop for the GIL, and could
not be stopped. One subprocess normally checks the recordings in order. When a check is slow, the
queue moves on to another subprocess, and the slow one is killed if it passes its deadline.
"""

import pickle
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

from streamcheck.engines.child_process import ChildProcess
from streamcheck.model.model_family import ModelFamily
from streamcheck.model.wording import count
from streamcheck.proxy.checker_process import (
    CheckJob,
    CheckOutcome,
    arguments_for_main,
    not_checked,
)
from streamcheck.proxy.folder import RecordingFolder
from streamcheck.proxy.open_files import is_out_of_files

_RUN_MAIN = "import sys; from streamcheck.proxy.checker_process import main; main(*sys.argv[1:])"
_SECONDS_BEFORE_MOVING_ON = 3
_MAX_PROCESSES = 4
_POLL_SECONDS = 0.1


class Checker:
    def __init__(
        self,
        folder: RecordingFolder,
        *,
        tokenizer: str | None,
        model_family: ModelFamily | None = None,
        deadline_seconds: float,
        only_faulty: bool,
        show_outcome: Callable[[CheckOutcome, Path | None], None],
        notify: Callable[[str], None],
    ) -> None:
        """`show_outcome` gets each outcome, with the recording's path if it was kept."""
        self._folder, self._only_faulty = folder, only_faulty
        self._deadline_seconds = min(deadline_seconds, threading.TIMEOUT_MAX)
        self._show_outcome, self._notify = show_outcome, notify
        self._command = [
            sys.executable,
            "-P",
            "-c",
            _RUN_MAIN,
            *arguments_for_main(tokenizer, model_family),
        ]
        self._jobs: SimpleQueue[CheckJob | None] = SimpleQueue()
        self._free_slots = threading.Semaphore(_MAX_PROCESSES)
        self._lock = threading.Lock()
        self._idle: ChildProcess | None = ChildProcess(self._command)
        self._busy: set[ChildProcess] = set()
        self._is_stopped = False
        self._skipped_count = 0
        self._thread = threading.Thread(target=self._dispatch, daemon=True)
        self._thread.start()

    def submit(self, job: CheckJob) -> None:
        self._jobs.put(job)

    def finish(self) -> None:
        """Wait until every recording has been checked, or until `close` has been called."""
        if (waiting := self._jobs.qsize()) > _MAX_PROCESSES and not self._is_stopped:
            self._notify(f"Checking the last {count(waiting, 'stream')}. Ctrl-C skips them.")
        self._jobs.put(None)
        while self._thread.is_alive():
            self._thread.join(_POLL_SECONDS)  # On Windows, a wait with no timeout ignores Ctrl-C.
        if self._skipped_count:
            recordings = count(self._skipped_count, "recording")
            self._notify(f"{recordings} kept but not checked, as the proxy was stopped")

    def close(self) -> None:
        """Kill the subprocesses. The recordings that are still waiting are kept unchecked."""
        with self._lock:
            self._is_stopped = True
            processes = [*self._busy, *filter(None, [self._idle])]
        for process in processes:
            process.kill()

    def _dispatch(self) -> None:
        for job in iter(self._jobs.get, None):
            if self._is_stopped:
                self._settle(job, outcome=None)
                continue
            self._free_slots.acquire()
            thread = threading.Thread(target=self._run, args=(job,), daemon=True)
            thread.start()
            thread.join(_SECONDS_BEFORE_MOVING_ON)
        for _ in range(_MAX_PROCESSES):
            self._free_slots.acquire()

    def _run(self, job: CheckJob) -> None:
        try:
            try:
                outcome = self._check(job)
            except OSError as error:
                outcome = not_checked(f"cannot start the checker process: {error.strerror}")
            self._settle(job, outcome)
        finally:
            self._free_slots.release()

    def _check(self, job: CheckJob) -> CheckOutcome | None:
        """Return None if the proxy was stopped first."""
        if not (process := self._take_process()):
            return None
        started_at, outcome = time.monotonic(), None
        deadline = threading.Timer(self._deadline_seconds, process.kill)
        deadline.daemon = True
        deadline.start()
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            pickle.dump(job, process.stdin)
            process.stdin.flush()
            outcome = pickle.load(process.stdout)
        deadline.cancel()
        deadline.join()
        self._put_back(process, is_usable=outcome is not None)
        if outcome or self._is_stopped:
            return outcome
        if time.monotonic() - started_at < self._deadline_seconds:
            return not_checked("the checker process died")
        return not_checked(f"it took more than {self._deadline_seconds:g} s (see --check-timeout)")

    def _take_process(self) -> ChildProcess | None:
        while True:
            with self._lock:
                if self._is_stopped:
                    return None
                process, self._idle = self._idle, None
                if process and not process.alive:
                    _discard(process)
                    process = None
                try:
                    process = process or ChildProcess(self._command)
                except OSError as error:
                    if not is_out_of_files(error):
                        raise
                else:
                    self._busy.add(process)
                    return process
            time.sleep(_POLL_SECONDS)

    def _put_back(self, process: ChildProcess, *, is_usable: bool) -> None:
        with self._lock:
            self._busy.remove(process)
            if is_usable and not self._idle:
                self._idle = process
                return
        _discard(process)

    def _settle(self, job: CheckJob, outcome: CheckOutcome | None) -> None:
        """Keep or delete the recording, and report it."""
        try:
            if not outcome:
                self._folder.keep(job.paths)
                with self._lock:
                    self._skipped_count += 1
            elif outcome.faulty or not self._only_faulty:
                self._show_outcome(outcome, self._folder.keep(job.paths))
            else:
                job.paths.part.unlink()
                self._show_outcome(outcome, None)
        except OSError as error:
            self._notify(f"{job.paths.part}: {error.strerror}")


def _discard(process: ChildProcess) -> None:
    process.kill()
    process.stdout.close()
    with suppress(OSError):  # Closing flushes, and nobody reads any more.
        process.stdin.close()
