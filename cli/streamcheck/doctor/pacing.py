"""Keeps the load on a server low: a few requests at a time, and none while it asks for a pause."""

import copy
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from queue import Empty, SimpleQueue
from typing import Any, Self, TypeVar

import httpx

from streamcheck.capture.address import Address
from streamcheck.capture.apis import Api
from streamcheck.capture.secrets import Secrets
from streamcheck.capture.server import RequestRefused, Server
from streamcheck.errors import StreamcheckError

MAX_RETRIES = 5

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


class RateLimited(StreamcheckError):
    """The server keeps answering 429, or asks for a longer pause than the timeout."""


class _Pause:
    """A rate limit is on the key or the client, so one 429 holds back every thread."""

    def __init__(self, longest: float, notify: Callable[[str], None]) -> None:
        self._longest = longest
        self._notify = notify
        self._lock = threading.Lock()
        self._until = 0.0
        self._why_given_up: str | None = None

    def wait(self) -> None:
        while not self._why_given_up and (left := self._until - time.monotonic()) > 0:
            time.sleep(min(left, 0.2))
        if self._why_given_up:
            raise RateLimited(self._why_given_up)

    def start(self, refusal: RequestRefused, retries: int) -> None:
        asked = seconds_to_wait(refusal.retry_after)
        seconds = min(2.0**retries, self._longest) if asked is None else asked
        with self._lock:
            now = time.monotonic()
            if seconds > self._longest:
                self._why_given_up = f"{refusal} (it asks to wait {seconds:,.0f} s: see --timeout)"
            elif retries == MAX_RETRIES:
                self._why_given_up = f"{refusal} (after {retries} retries)"
            elif self._until <= now:
                self._notify(f"The server answered 429: waiting {seconds:,.3g} s.")
            self._until = max(self._until, now + seconds)


def seconds_to_wait(retry_after: str | None) -> float | None:
    """Read a `Retry-After` header, which has either seconds or a date."""
    with suppress(ValueError):
        return max(0.0, float(retry_after or ""))
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(retry_after or ""):
            return max(0.0, mktime_tz(date) - time.time())
    return None


class PacedServer(Server):
    """A server whose requests are sent again after a 429, once the pause is over."""

    def __init__(
        self,
        address: Address,
        headers: Mapping[str, str],
        timeout: float,
        api: Api,
        notify: Callable[[str], None],
    ) -> None:
        super().__init__(address, headers, timeout, Secrets(headers, address.base, {}), api)
        self._headers = headers
        self._pause = _Pause(timeout, notify)

    def for_request(self, body: Mapping[str, Any]) -> Self:
        """Each stream needs its own `Secrets`, which buffer a read. All the rest is shared."""
        server = copy.copy(self)
        server.secrets = Secrets(self._headers, self.address.base, body)
        return server

    def _send(
        self, url: httpx.URL, body: Mapping[str, Any] | None, timeout_seconds: float
    ) -> httpx.Response:
        retries = 0
        while True:
            self._pause.wait()
            try:
                return super()._send(url, body, timeout_seconds)
            except RequestRefused as refusal:
                if refusal.status != httpx.codes.TOO_MANY_REQUESTS:
                    raise
                self._pause.start(refusal, retries)
                retries += 1


def a_few_at_a_time(
    work: Callable[[_Job], _Result], jobs: Sequence[_Job], thread_count: int, stop: threading.Event
) -> Iterator[tuple[_Job, _Result]]:
    """Yield each job with its result, as they finish. No job is started once `stop` is set.

    An executor's threads are joined at exit, so Ctrl-C would have to wait for a silent server.
    """
    waiting: SimpleQueue[_Job] = SimpleQueue()
    done: SimpleQueue[tuple[_Job, _Result] | Exception] = SimpleQueue()
    for job in jobs:
        waiting.put(job)

    def take_jobs() -> None:
        with suppress(Empty):
            while not stop.is_set():
                job = waiting.get_nowait()
                try:
                    done.put((job, work(job)))
                except Exception as error:  # It is raised in the caller's thread.
                    done.put(error)

    for _ in range(min(thread_count, len(jobs))):
        threading.Thread(target=take_jobs, daemon=True).start()
    left = len(jobs)
    while left:
        try:
            finished = done.get(timeout=0.2)  # On Windows, a wait with no timeout ignores Ctrl-C.
        except Empty:
            continue
        if isinstance(finished, Exception):
            raise finished
        left -= 1
        yield finished
