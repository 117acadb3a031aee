"""Tunes how the commands collect and free memory. The Python API changes none of this.

Modules and chunks are many small objects with few cycles, so the collector finds little in them.
With its defaults, it and the clean-up at exit take a fifth of the time to check a long stream.
"""

import atexit
import gc
import os
from collections.abc import Callable

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def collect_less_often() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)


def skip_teardown() -> Callable[[int], None]:
    """Return a function that takes the exit code. After that, Python frees nothing when it exits.

    Call this first: it then acts last, after the threads have ended and the `atexit` functions have
    run. Only `__del__` methods are skipped, so every file must have been closed or flushed.
    """
    exit_codes: list[int] = []
    atexit.register(lambda: exit_codes and os._exit(exit_codes[0]))
    return exit_codes.append


def expect_long_stream() -> None:
    """For a command with a single input, nearly all of whose objects are in use until the end."""
    gc.set_threshold(10 * _OBJECTS_BETWEEN_COLLECTIONS)


def leave_for_the_exit(value: object) -> None:
    """Keep a large value until the process ends, which is quicker than freeing it piece by piece.

    Only the collector can free a cycle, and after `skip_teardown` it does not run at exit.
    """
    cycle = [value]
    cycle.append(cycle)
