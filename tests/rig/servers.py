"""Runs a server as a process on loopback, until the block ends."""

import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

CACHE = Path(os.environ.get("STREAMCHECK_TEST_CACHE", "~/.cache/streamcheck-tests")).expanduser()
START_SECONDS = 300


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def running(name, command, variables, health):
    """Enter the block once the URL `health` answers."""
    log = CACHE / f"{name}.log"
    with log.open("wb") as output:
        server = subprocess.Popen(
            command,
            env=os.environ | variables,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while not _answers(health):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{name} did not start:\n{log.read_text()[-4000:]}")
            time.sleep(0.2)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def _answers(url):
    try:
        return httpx.get(url, verify=False).is_success  # Loading certificates is slow.
    except httpx.TransportError:
        return False
