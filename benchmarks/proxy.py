"""What the proxy adds to a chunk's way to the client: `uv run python -m benchmarks.proxy`."""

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

from benchmarks.paced_server import request, serving

ROUNDS = 5
CHUNKS = 400
RATE = 200


def measure() -> dict[str, float]:
    """The two ways take turns, and the proxy judges one stream while the next passes."""
    direct: list[float] = []
    proxied: list[float] = []
    with serving() as url, TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "streamcheck", "proxy", "--url", url, "--port", "0"]
        with subprocess.Popen(
            [*command, "-o", folder], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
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
    return {
        "the proxy's milliseconds added to a chunk": (median(proxied) - median(direct)) * 1000,
        "a chunk's delay through the proxy, against a direct one": median(proxied) / median(direct),
    }


def _delays(url: str) -> Iterator[float]:
    with httpx.stream("POST", f"{url}/v1/chat/completions", json=request(CHUNKS, RATE)) as response:
        for line in response.iter_lines():
            if line.startswith("data: {"):
                yield time.time() - json.loads(line.removeprefix("data: "))["created"]


if __name__ == "__main__":
    for what, figure in measure().items():
        print(f"{what}: {figure:.2f}")
    print("The target is under 2 ms added.")
