"""The forked jobs: how they are started and ended, and the loop that each of them runs."""

import io
import multiprocessing
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from queue import SimpleQueue
from typing import Any, NamedTuple

from streamcheck.jobs.pickling import Inherited
from streamcheck.views.console import hide_progress

_SECONDS_TO_CLEAN_UP = 2
_FORK = multiprocessing.get_context("fork")


class Answer(NamedTuple):
    """What a forked job made of one item."""

    round_number: int
    item_index: int
    result: bytes | None
    """It stays pickled until its turn comes. None if the task raised."""
    messages: str = ""
    """What the task wrote to standard error."""


class _Round(NamedTuple):
    """One call of `Jobs.map`."""

    number: int
    task: bytes | None
    """None if it is the same as in the last round, so that the task keeps what it has cached."""
    items: Sequence[object]


class ForkedJobs:
    def __init__(self, count: int, inherited: Inherited, clean_up: Callable[[], None]) -> None:
        """Each job calls `clean_up` before it ends."""
        self._inherited, self._clean_up = inherited, clean_up
        self._counter = _FORK.Array("q", 2)
        """The number of the current round, and the index of its next item."""
        self._round_number = 0
        self._last_task: object = None
        self._connections: list[Connection] = []
        self._processes: list[BaseProcess] = []
        # Ctrl-C waits until the new process has been told to ignore it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            with suppress(OSError):  # At the system's limit of processes, fewer jobs will do.
                for _ in range(count):
                    self._fork()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def close(self) -> None:
        for connection in self._connections:
            connection.close()
        for process in self._processes:
            process.join(_SECONDS_TO_CLEAN_UP)
            process.kill()
        self._connections, self._processes = [], []

    def call(self, function: Callable[[], object]) -> None:
        """Have each job call this, once it has finished its current item."""
        self._send(self._inherited.dumps(function))

    def start_round(self, task: Callable[[Any], object], items: Sequence[object]) -> None:
        self._round_number += 1
        self._counter[:] = [self._round_number, 0]
        pickled = None if task is self._last_task else self._inherited.dumps(task)
        self._last_task = task
        self._send(self._inherited.dumps(_Round(self._round_number, pickled, items)))

    def end_round(self) -> None:
        self._counter[0] = 0

    def take_index(self, item_count: int) -> int | None:
        """Return the index of an item that no other job has taken, if there is one."""
        with self._counter.get_lock():
            round_number, index = self._counter[:]
            if round_number != self._round_number or index >= item_count:
                return None
            self._counter[1] = index + 1
            return int(index)

    def answers(self, timeout: float) -> Iterator[Answer]:
        """Yield this round's answers that have arrived. Raises EOFError if a job has died."""
        while ready := wait(self._connections, timeout):
            for connection in (each for each in self._connections if each in ready):
                try:
                    answer: Answer = connection.recv()
                except OSError as error:
                    raise EOFError from error
                if answer.round_number == self._round_number:
                    yield answer
            timeout = 0

    def _send(self, message: bytes) -> None:
        for connection in self._connections:
            with suppress(OSError):  # If the job has died, `answers` finds that out.
                connection.send_bytes(message)

    def _fork(self) -> None:
        ours, theirs = _FORK.Pipe()
        with theirs:
            process = _FORK.Process(target=self._serve, args=(theirs, [*self._connections, ours]))
            process.start()
        self._connections.append(ours)
        self._processes.append(process)

    # The rest runs in a forked job.

    def _serve(self, connection: Connection, ends_of_parent: Sequence[Connection]) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, _unwind)
        for each in ends_of_parent:  # Otherwise they would stay open when the parent dies.
            each.close()
        hide_progress()
        pending: SimpleQueue[bytes] = SimpleQueue()
        threading.Thread(target=_listen, args=(connection, pending), daemon=True).start()
        # The parent reads only between its own items, so a full pipe must not hold the work up.
        sender = ThreadPoolExecutor(1)
        try:
            while True:
                sys.stderr = io.StringIO()
                message = self._inherited.loads(pending.get())
                if isinstance(message, _Round):
                    for answer in self._work_on(message):
                        sender.submit(connection.send, answer)
                else:
                    message()
        finally:
            sender.shutdown(wait=False, cancel_futures=True)
            self._clean_up()

    def _work_on(self, new: _Round) -> Iterator[Answer]:
        self._round_number = new.number
        if new.task:
            self._last_task = None
            with suppress(Exception):  # This job then takes no items.
                self._last_task = self._inherited.loads(new.task)
        while callable(task := self._last_task):
            if (index := self.take_index(len(new.items))) is None:
                return
            sys.stderr = messages = io.StringIO()
            try:
                result = self._inherited.dumps(task(new.items[index]))
            except Exception:
                yield Answer(new.number, index, None)
            else:
                yield Answer(new.number, index, result, messages.getvalue())


def _listen(connection: Connection, pending: SimpleQueue[bytes]) -> None:
    """Queue the messages. The pipe closes when the parent is done or dies, even of `kill -9`."""
    with suppress(EOFError, OSError):
        while True:
            pending.put(connection.recv_bytes())
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _unwind(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.alarm(_SECONDS_TO_CLEAN_UP)  # SIGALRM kills this process if that takes too long.
    sys.exit()
