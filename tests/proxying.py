"""Runs the `proxy` command for the length of a block."""

import json
import re
import signal
from contextlib import contextmanager

from tests.processes import start


class Proxy:
    def __init__(self, process, folder):
        self.process, self.folder = process, folder
        self.url = re.findall(r"http://\S+", process.stderr.readline())[0]

    def stop(self, how=signal.SIGINT):
        """Return its recordings, which are all finished by then."""
        self.process.send_signal(how)
        self.lines, self.said = self.process.stdout.read().splitlines(), self.process.stderr.read()
        assert self.process.wait(30) == 0
        assert "Traceback" not in self.said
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
