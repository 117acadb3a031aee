"""`check` and `replay`, each as a whole process."""

from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.figures import Figure, paired, python, timed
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


def sdk_loop_on(folder: Path) -> Callable[[], float]:
    """Write the long stream into this folder, and return a function that times the SDK on it."""
    wire, timing = folder / "wire", folder / "timing"
    with wire.open("w") as file:
        file.writelines(long_events(CHUNKS))

    def sdk_loop() -> float:
        python("-c", _SDK, wire, timing)
        count, seconds = timing.read_text().split()
        assert int(count) == CHUNKS
        return float(seconds)

    return sdk_loop


def measure() -> Iterator[Figure]:
    with TemporaryDirectory() as folder:
        long, longer = Path(folder, "long"), Path(folder, "longer")
        write_long_recording(long, CHUNKS)
        write_long_recording(longer, 10 * CHUNKS)
        sdk_loop = sdk_loop_on(Path(folder))
        check, replay = timed(*_CHECK, long), timed(*_REPLAY, long)
        yield paired("check of 100,000 chunks ÷ the openai SDK's loop", check, sdk_loop, 0.4, 21)
        yield paired("check of 1,000,000 chunks ÷ of 100,000", timed(*_CHECK, longer), check, 12, 5)
        yield Figure("check of 100,000 chunks, in MB", python(*_CHECK, long).megabytes, 200)
        yield paired("replay of 100,000 chunks ÷ check", replay, check, 2)
    imports = timed("-c", "import typer, rich.table")
    yield paired("replay of the sample ÷ importing typer and Rich", timed(*_REPLAY), imports, 2, 31)
