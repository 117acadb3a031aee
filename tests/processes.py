"""Starts streamcheck as a subprocess, and inspects the processes that it starts in turn."""

import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path


def start(*arguments, limits=(), **settings):
    """`limits` has pairs of a resource and its soft and hard limits."""

    def prepare():
        # If pytest runs in the background it may ignore these, and the child would inherit that.
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        for limit in limits:
            resource.setrlimit(*limit)

    return subprocess.Popen(
        [sys.executable, "-m", "streamcheck", *map(str, arguments)],
        preexec_fn=prepare,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | settings,
    )


def descendants(pid):
    found = []
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            for child in map(int, children.read_text().split()):
                found += [child, *descendants(child)]
    return found


def running(pid):
    """Return whether the process exists and is not a zombie."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def eventually(condition, seconds=30):
    """Wait until `condition()` is true or the time is up, and return its last value."""
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()
