"""What the proxy adds to a chunk's way to the client."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import httpx

from benchmarks.figures import Figure
from benchmarks.paced_server import request, serving

ROUNDS = 5
CHUNKS = 400
RATE = 200


def measure() -> Iterator[Figure]:
    """The two ways take turns, and the proxy checks one stream while the next passes."""
    direct: list[float] = []
    proxied: list[float] = []
    with serving() as url, TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "streamcheck", "proxy", "--url", url, "--port", "0"]
        with subprocess.Popen(
            [*command, "-o", folder, "--token-ids"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        ) as proxy:
            try:
                assert proxy.stderr
                proxy_url = re.findall(r"http://\S+", proxy.stderr.readline())[0]
                for _ in range(ROUNDS):
                    direct += _delays(url)
                    proxied += _delays(proxy_url)
            finally:
                proxy.terminate()
                proxy.communicate()
        if len(list(Path(folder).glob("*.jsonl"))) != ROUNDS or len(proxied) != ROUNDS * CHUNKS:
            raise AssertionError("the proxy did not pass and record every stream")
    ours, bare = median(proxied) * 1000, median(direct) * 1000
    detail = f"{ours:.2f} ms against {bare:.2f} ms"
    yield Figure("what the proxy adds to a chunk, in ms", ours - bare, 1, detail)


def _delays(url: str) -> Iterator[float]:
    with httpx.stream("POST", f"{url}/v1/chat/completions", json=request(CHUNKS, RATE)) as response:
        for line in response.iter_lines():
            if line.startswith("data: {"):
                yield time.time() - json.loads(line.removeprefix("data: "))["created"]
