"""Runs the `proxy` command for the duration of a `with` block."""

import json
import re
import signal
from contextlib import contextmanager

from tests.processes import start


class Proxy:
    def __init__(self, process, folder):
        self.process, self.folder = process, folder
        self.url = re.findall(r"http://\S+", process.stderr.readline())[0]

    def stop(self, stop_signal=signal.SIGINT):
        """Stop the proxy, and return the paths of its recordings, which are then all finished."""
        self.process.send_signal(stop_signal)
        self.stdout_lines = self.process.stdout.read().splitlines()
        self.stderr = self.process.stderr.read()
        assert self.process.wait(30) == 0
        assert "Traceback" not in self.stderr
        return sorted(self.folder.glob("*.jsonl"))


def recorded_bytes(path):
    lines = map(json.loads, path.read_bytes().splitlines())
    return "".join(line["text"] for line in lines if line["type"] == "wire").encode()


@contextmanager
def proxying(url, folder, *flags):
    arguments = ["proxy", "--url", url, "--port", "0", "-o", folder, *flags]
    with start(*arguments, encoding="utf-8") as process:
        try:
            yield Proxy(process, folder)
        finally:
            process.kill()
