"""Runs the `proxy` command for the duration of a `with` block, and scripts its server."""

import json
import re
import signal
from contextlib import contextmanager
from pathlib import Path

from tests.processes import descendants, start
from tests.streams import sse

CHAT = "/v1/chat/completions"
REQUEST = {"model": "mock", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
LAST_HTTP_CHUNK = b"0\r\n\r\n"


def head(*headers, status="200 OK"):
    return "\r\n".join([f"HTTP/1.1 {status}", *headers, "", ""]).encode()


def http_chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def streamed(*pieces, kind="text/event-stream", more=()):
    start = head(f"Content-Type: {kind}", "Transfer-Encoding: chunked", *more)
    return [start, *map(http_chunk, pieces), LAST_HTTP_CHUNK]


def content_chunk(text, finish=None):
    return sse({"choices": [{"delta": {"content": text}, "finish_reason": finish}]})


class Proxy:
    def __init__(self, process, folder):
        self.process, self.folder = process, folder
        self.url = re.findall(r"http://\S+", process.stderr.readline())[0]

    def checker(self):
        """Return the ID of the process that checks the recordings."""
        children = descendants(self.process.pid)
        [pid] = [p for p in children if b"checker" in Path(f"/proc/{p}/cmdline").read_bytes()]
        return pid

    def ended_parts(self):
        """Return the recordings that are complete, and wait for their check."""
        return [p for p in self.folder.glob("*.part") if b'"type":"end"' in p.read_bytes()]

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
def proxying(url, folder, *flags, **settings):
    arguments = ["proxy", "--url", url, "--port", "0", "-o", folder, *flags]
    with start(*arguments, encoding="utf-8", **settings) as process:
        try:
            yield Proxy(process, folder)
        finally:
            process.kill()
