"""Makes a long healthy recording by repeating the reasoning of a real one."""

import json
from itertools import cycle, islice
from pathlib import Path

from streamcheck.sources.samples import read_sample


def write_long_recording(path: Path, chunks: int) -> None:
    records = [json.loads(line) for line in read_sample("answer").splitlines()]
    wire = "".join(record["text"] for record in records if record["type"] == "wire")
    events = [event for event in wire.split("\n\n") if event and '"usage"' not in event]
    words = [event for event in events if '"reasoning":" ' in event]
    middle = events.index(words[0])
    events[middle:middle] = islice(cycle(words), chunks - len(events) + 1)
    lines = [record for record in records if record["type"] in ("streamcheck", "request", "tokens")]
    lines += [{"type": "wire", "text": f"{e}\n\n", "at": n / 100} for n, e in enumerate(events)]
    lines.append({"type": "end", "by": "server", "at": len(events) / 100})
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
