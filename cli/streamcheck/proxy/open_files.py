"""The limit on open files. Each stream needs two sockets, and macOS allows 256 by default."""

import asyncio
import errno
import math
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

TOO_MANY_OPEN_FILES = "the proxy has too many open files: start it with a higher ulimit -n"
_WANTED_LIMIT = 10240
"""The highest value that every release of macOS accepts."""
_FILES_FOR_OURSELVES = 40
"""For the checks' pipes, the recording that is being written, and our questions to the server."""
_SECONDS_TO_WAIT = 30
_RETRY_SECONDS = 0.2
_T = TypeVar("_T")


def raise_open_file_limit() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _WANTED_LIMIT:
            wanted = _WANTED_LIMIT if hard == resource.RLIM_INFINITY else min(_WANTED_LIMIT, hard)
            with suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def max_clients() -> float:
    """Return how many clients the limit allows, each with its own connection to the server."""
    if sys.platform != "win32":
        import resource

        if (soft := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) > 0:
            return max(soft - _FILES_FOR_OURSELVES, soft // 4) // 2
    return math.inf


async def waiting_for_files(attempt: Callable[[], Awaitable[_T]]) -> _T:
    """Try again while the files have run out regardless, as when the whole system has none."""
    give_up_at = time.monotonic() + _SECONDS_TO_WAIT
    while True:
        try:
            return await attempt()
        except Exception as error:
            if not is_out_of_files(error) or time.monotonic() > give_up_at:
                raise
        await asyncio.sleep(_RETRY_SECONDS)


def is_out_of_files(error: BaseException | None) -> bool:
    """Say whether that limit caused this error, which libraries may have wrapped several times."""
    if error is None:
        return False
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_out_of_files, error.exceptions))
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        return True
    return is_out_of_files(error.__cause__ or error.__context__)
