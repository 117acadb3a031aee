"""Makes a long healthy stream by putting more words into the reasoning of a real one."""

import json
import random
from collections.abc import Iterator
from itertools import islice, product
from pathlib import Path
from typing import Any

from streamcheck.sources.samples import read_sample

_MADE_UP_WORDS = map(
    "".join, product(" ", "bdfgklmnprstv", "aeiou", "bdgklmnprst", "aeiou", "dklmnrst")
)
_WORDS = dict(enumerate(islice(_MADE_UP_WORDS, 20_000), 50_000))
"""By ID. They are drawn by Zipf's law, as those of real text are."""


def _records() -> list[dict[str, Any]]:
    return [json.loads(line) for line in read_sample("answer").splitlines()]


def _drawn(count: int) -> list[int]:
    weights = [1 / rank for rank in range(1, len(_WORDS) + 1)]
    return random.Random(0).choices(list(_WORDS), weights, k=count)


def _event(value: object) -> str:
    return f"data: {json.dumps(value, separators=(',', ':'))}\n\n"


def long_events(chunks: int) -> Iterator[str]:
    """Yield them one by one: a child process's peak memory starts at the size of its parent."""
    wire = "".join(record["text"] for record in _records() if record["type"] == "wire")
    events = [f"{event}\n\n" for event in wire.split("\n\n") if event]
    middle = next(n for n, event in enumerate(events) if '"reasoning":" ' in event)
    word, usage = (json.loads(events[n].removeprefix("data: ")) for n in (middle, -2))
    ids = _drawn(chunks - len(events) + 1)
    yield from events[:middle]
    for token_id in ids:
        word["choices"][0] |= {"delta": {"reasoning": _WORDS[token_id]}, "token_ids": [token_id]}
        word["created"] += 1  # No two events are the same, so none can be served from a cache.
        yield _event(word)
    usage["usage"]["completion_tokens"] += len(ids)
    usage["usage"]["total_tokens"] += len(ids)
    yield from (*events[middle:-2], _event(usage), events[-1])


def write_long_recording(path: Path, chunks: int) -> None:
    records = [r for r in _records() if r["type"] in ("streamcheck", "request", "tokens")]
    # As in a capture, a token is recorded soon after it first comes.
    ids, recorded = _drawn(chunks), set[int]()
    with path.open("w") as file:
        for record in records:
            print(json.dumps(record), file=file)
        for n, event in enumerate(long_events(chunks)):
            if not n % 10 and (new := set(ids[n : n + 10]) - recorded):
                recorded |= new
                tokens = [{"id": token_id, "text": _WORDS[token_id]} for token_id in new]
                print(json.dumps(records[-1] | {"tokens": tokens}), file=file)
            print(json.dumps({"type": "wire", "text": event, "at": n / 100}), file=file)
        print(json.dumps({"type": "end", "by": "server", "at": (chunks + 1) / 100}), file=file)
