"""Checks all the open files, a few at a time, so that a key press never waits for all of them."""

import time
from collections import deque
from collections.abc import Callable, Iterable

from streamcheck.analysis.result import Analysis
from streamcheck.errors import StreamcheckError
from streamcheck.traffic.conversations import link_conversations
from streamcheck.traffic.verdict import Verdict, verdict_of
from streamcheck.tui.traffic import Traffic

_SECONDS_AT_A_TIME = 0.03
_SECONDS_BETWEEN_UPDATES = 0.5
_SHARE_OF_TIME_FOR_LINKING = 0.1
"""Each update links all the turns anew, so in a large folder the updates are further apart."""


class Index:
    """`add` may be called from any thread, and `work` only from one."""

    def __init__(self, analyse: Callable[[str], Analysis]) -> None:
        self.traffic = Traffic()
        self._analyse = analyse
        self._waiting: deque[str] = deque()
        self._verdicts: dict[str, Verdict] = {}
        self._failures: dict[str, str] = {}
        self._next_update = 0.0

    @property
    def has_work(self) -> bool:
        return bool(self._waiting)

    def add(self, files: Iterable[str]) -> None:
        """Check these files, or check them again."""
        waiting = set(self._waiting.copy())
        self._waiting.extend([file for file in files if file not in waiting])

    def work(self) -> bool:
        """Check some of the waiting files. Return whether `traffic` has been replaced."""
        deadline = time.monotonic() + _SECONDS_AT_A_TIME
        while self._waiting and time.monotonic() < deadline:
            file = self._waiting.popleft()
            self._verdicts.pop(file, None)
            self._failures.pop(file, None)
            try:
                self._verdicts[file] = verdict_of(self._analyse(file))
            except StreamcheckError as error:
                self._failures[file] = str(error).removeprefix(f"{file}: ")
        started = time.monotonic()
        if self._waiting and started < self._next_update:
            return False
        linked = link_conversations(list(self._verdicts.values()))
        self.traffic = Traffic(linked, dict(self._failures), len(self._waiting))
        pause = (time.monotonic() - started) / _SHARE_OF_TIME_FOR_LINKING
        self._next_update = time.monotonic() + max(pause, _SECONDS_BETWEEN_UPDATES)
        return True
