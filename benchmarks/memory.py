"""The peak memory of `check`, for a long stream with top-5 logprobs."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands import CHUNKS
from benchmarks.figures import Figure, python
from benchmarks.long_stream import long_events, write_long_recording


def measure() -> Iterator[Figure]:
    with TemporaryDirectory() as folder:
        recording, saved = Path(folder, "recording.jsonl"), Path(folder, "saved.sse")
        write_long_recording(recording, CHUNKS, top_logprobs=5)
        with saved.open("w") as file:
            file.writelines(long_events(CHUNKS, top_logprobs=5, has_ids=False))
        for path, form in ((recording, "recorded with IDs"), (saved, "saved with no IDs")):
            peak = python("-m", "streamcheck", "check", path, "--fail-unchecked").megabytes
            what = f"check of 100,000 chunks with top-5 logprobs, {form}, in MB"
            yield Figure(what, peak, 150, f"the file has {path.stat().st_size / 1e6:.0f} MB")
