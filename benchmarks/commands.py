"""`check` and `replay`, each as a whole process."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.figures import Figure, against, best, python
from benchmarks.long_stream import long_events, write_long_recording

CHUNKS = 100_000
_CHECK, _REPLAY = ("-m", "streamcheck", "check"), ("-m", "streamcheck", "replay")
# The loop alone is timed: the SDK's import and the reading of the file are left out.
_SDK = """
import sys, time, httpx, openai
lines = open(sys.argv[1], "rb").read()
reads = [lines[at : at + 65536] for at in range(0, len(lines), 65536)]
reply = lambda _: httpx.Response(200, headers={"content-type": "text/event-stream"}, content=reads)
from_memory = httpx.Client(transport=httpx.MockTransport(reply))
client = openai.OpenAI(api_key="none", http_client=from_memory)
started = time.perf_counter()
count = sum(1 for _ in client.chat.completions.create(model="m", messages=[], stream=True))
open(sys.argv[2], "w").write(f"{count} {time.perf_counter() - started}")
"""


def measure() -> Iterator[Figure]:
    with TemporaryDirectory() as folder:
        long, longer, wire, timing = (Path(folder, name) for name in "abcd")
        write_long_recording(long, CHUNKS)
        write_long_recording(longer, 10 * CHUNKS)
        wire.write_text("".join(long_events(CHUNKS)))
        loops = []
        for _ in range(3):
            python("-c", _SDK, wire, timing)
            count, seconds = timing.read_text().split()
            assert int(count) == CHUNKS
            loops.append(float(seconds))
        check, replay = best(5, (*_CHECK, long), (*_REPLAY, long))
        [ten_times] = best(2, (*_CHECK, longer))
    yield against(
        "check of 100,000 chunks, to the openai SDK's loop", check.seconds, min(loops), 0.5
    )
    yield against("check of ten times as many, to that", ten_times.seconds, check.seconds, 12)
    yield Figure("check of 100,000 chunks, in MB", check.megabytes, 200)
    yield against("replay of 100,000 chunks, to check", replay.seconds, check.seconds, 2)
    sample, imports = best(15, _REPLAY, ("-c", "import typer, rich.table"))
    yield against("replay of the sample, to its imports", sample.seconds, imports.seconds, 2)
