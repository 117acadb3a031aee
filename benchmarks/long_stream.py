"""Makes a long healthy stream by repeating the reasoning of a real one."""

import json
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from streamcheck.sources.samples import read_sample


def _records() -> list[dict[str, Any]]:
    return [json.loads(line) for line in read_sample("answer").splitlines()]


def long_events(chunks: int) -> list[str]:
    wire = "".join(record["text"] for record in _records() if record["type"] == "wire")
    events = [f"{event}\n\n" for event in wire.split("\n\n") if event]
    words = [event for event in events if '"reasoning":" ' in event]
    middle, more = events.index(words[0]), chunks - len(events) + 1
    events[middle:middle] = islice(cycle(words), more)
    usage = json.loads(events[-2].removeprefix("data: "))
    usage["usage"]["completion_tokens"] += more
    usage["usage"]["total_tokens"] += more
    events[-2] = f"data: {json.dumps(usage)}\n\n"
    return events


def write_long_recording(path: Path, chunks: int) -> None:
    events = long_events(chunks)
    with path.open("w") as file:
        for record in _records():
            if record["type"] in ("streamcheck", "request", "tokens"):
                print(json.dumps(record), file=file)
        for n, event in enumerate(events):
            print(json.dumps({"type": "wire", "text": event, "at": n / 100}), file=file)
        print(json.dumps({"type": "end", "by": "server", "at": len(events) / 100}), file=file)
