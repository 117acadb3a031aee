"""Tunes Python's garbage collector for the commands. The Python API leaves it as it is.

Modules and chunks are many small objects with few cycles, so the collector finds little in them.
With its defaults, it and the clean-up at exit take a fifth of the time to check a long stream.
"""

import atexit
import gc

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def collect_less_often() -> None:
    """Raise the collector's threshold, and skip its last collection, at exit."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def expect_long_stream() -> None:
    """For a command with a single input, nearly all of whose objects are in use until the end."""
    gc.set_threshold(10 * _OBJECTS_BETWEEN_COLLECTIONS)


def leave_for_the_exit(value: object) -> None:
    """Keep a large value until the process ends, which is quicker than freeing it piece by piece.

    Only the collector can free a cycle, and it does not run at exit.
    """
    cycle = [value]
    cycle.append(cycle)
