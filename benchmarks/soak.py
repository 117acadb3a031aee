"""The proxy under a working day of agents: many large requests, with few open files allowed."""

import asyncio
import io
import json
import re
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp

from benchmarks.figures import Figure
from benchmarks.paced_server import request, serving

REQUESTS = 3000
CLIENTS = 24
REQUEST_BYTES = 2_000_000
PROMPT_TOKENS = 100_000
CHUNKS = 100
RATE = 200
OPEN_FILES = 256


def measure(requests: int = REQUESTS) -> Iterator[Figure]:
    """This needs Linux, for the peak memory of one process, and about 3 MB of disk a request."""
    with serving() as url, TemporaryDirectory() as work:
        folder, lines = Path(work, "streams"), Path(work, "lines")
        command = [sys.executable, "-m", "streamcheck", "proxy", "--url", url, "--port", "0"]
        with (
            lines.open("wb") as stdout,
            subprocess.Popen(
                [*command, "-o", folder, "--token-ids"],
                stdout=stdout,
                stderr=subprocess.PIPE,
                text=True,
                preexec_fn=_limit_open_files,
            ) as proxy,
        ):
            try:
                assert proxy.stderr
                proxy_url = re.findall(r"http://\S+", proxy.stderr.readline())[0]
                started = time.perf_counter()
                whole = asyncio.run(_send_all(proxy_url, requests))
                sent = time.perf_counter()
                backlog = _count_parts(folder)
                _wait_for_checks(folder)
                checked = time.perf_counter()
                megabytes = _peak_megabytes(proxy.pid)
                proxy.send_signal(signal.SIGINT)
                proxy.communicate(timeout=60)
            finally:
                proxy.kill()
        recorded = {_recorded_number(path) for path in folder.glob("*.jsonl")} - {None}
        # A busy machine can cause a `stall` note. A line says more if the text was not checked.
        verdict = rf"no faults found(, 1 note)? \(chat, {CHUNKS + 1} chunks\)"
        judged = len(re.findall(verdict, lines.read_text()))
    of_all = f"of {requests:,}"
    yield Figure(f"broken streams, {of_all}", requests - whole, 0, f"in {sent - started:.0f} s")
    yield Figure(f"streams not recorded whole, {of_all}", requests - len(recorded), 0)
    detail = f"the last {backlog:,} took {checked - sent:.0f} s more"
    yield Figure(
        f"streams not checked against their tokens, {of_all}", requests - judged, 0, detail
    )
    yield Figure("peak memory of the proxy's own process, in MB", megabytes, 200)


def _limit_open_files() -> None:
    """The hard limit is lowered too. Otherwise the proxy would simply raise the soft one."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))


async def _send_all(url: str, requests: int) -> int:
    """Return how many requests got their whole stream, and none of the prompt's IDs."""
    turn = {"role": "user", "content": 'Read "this" line of the file, and go on.\n' * 100}
    messages = [turn] * (REQUEST_BYTES // len(json.dumps(turn)) + 1)
    fields = {"model": "paced", "messages": messages, "prompt_tokens": PROMPT_TOKENS}
    body_end = json.dumps(request(CHUNKS, RATE) | fields).encode().removeprefix(b"{")
    numbers = iter(range(requests))

    async def is_whole(session: aiohttp.ClientSession, number: int) -> bool:
        body = io.BytesIO(b'{"seed": %d, %s' % (number, body_end))
        try:
            async with session.post(f"{url}/v1/chat/completions", data=body) as response:
                events = [line async for line in response.content if line.strip()]
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, ValueError):
            return False
        is_clean = not any(b"prompt_token_ids" in event for event in events)
        return is_clean and len(events) == CHUNKS + 2 and events[-1] == b"data: [DONE]\n"

    async def client() -> int:
        async with aiohttp.ClientSession() as session:
            return sum([await is_whole(session, number) for number in numbers])

    return sum(await asyncio.gather(*(client() for _ in range(CLIENTS))))


def _count_parts(folder: Path) -> int:
    return len(list(folder.glob("*.part")))


def _wait_for_checks(folder: Path) -> None:
    """Wait until no recording is left to check, or until none has been checked for a minute."""
    left, changed_at = -1, time.monotonic()
    while left and time.monotonic() < changed_at + 60:
        time.sleep(1)
        if (now := _count_parts(folder)) != left:
            left, changed_at = now, time.monotonic()


def _peak_megabytes(pid: int) -> float:
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) * 1024 / 1e6


def _recorded_number(path: Path) -> int | None:
    """Return the number of a recording's request, if it has all of that and all of its stream."""
    records = [json.loads(line) for line in path.read_bytes().splitlines()]
    wire = "".join(record["text"] for record in records if record["type"] == "wire")
    first_event = json.loads(wire.partition("\n")[0].removeprefix("data: "))
    has_prompt = len(first_event["prompt_token_ids"]) == PROMPT_TOKENS
    is_whole = has_prompt and wire.count("\n\n") == CHUNKS + 2
    return records[1]["body"]["seed"] if is_whole and records[1]["type"] == "request" else None
