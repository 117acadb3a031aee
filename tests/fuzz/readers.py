"""Fuzzes the readers of every input. It is run by hand, and what it finds becomes a test.

uv run --with atheris python -m tests.fuzz.readers CORPUS_FOLDER -max_total_time=300
"""

import random
import re
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["streamcheck"]):
    from streamcheck import StreamcheckError, check
    from streamcheck.analysis import plain_output  # noqa: F401
    from streamcheck.model.request import Request
    from streamcheck.sources import archives, logged  # noqa: F401
    from streamcheck.sources.loading import Loader
    from streamcheck.sources.pasted import reading  # noqa: F401
    from streamcheck.wire import DIALECTS, Reader, chat, messages, ollama, responses  # noqa: F401
    from streamcheck.wire.payloads import json_or_none

import msgspec

from tests.events import STREAMS
from tests.sources.test_pasted import FORMATS, SURROUNDINGS
from tests.sources.test_values import EXAMPLES
from tests.streams import FAMILIES

INPUT = tempfile.NamedTemporaryFile()  # noqa: SIM115 - It is used until the process ends.

# A JSON key or value with nothing nested in it, such as `"a"`, `12`, `null` or `[1, 2]`.
FLAT_JSON_VALUE = re.compile(rb'"[^"\\]*"|\d+|null|\[[^][]*\]|\{[^{}]*\}')
UNUSUAL_VALUES = (
    rb'... null 0 -1 1e999 99999999999999999999 true "" "\ud83e" "\ufffd" [] [[]] [{}] {}'.split()
)


def read(data):
    """Only StreamcheckError may be raised, and splitting the data must not change its chunks."""
    try:
        one_read, two_reads, half = Reader(), Reader(), len(data) // 2
        in_halves = two_reads.feed(data[:half]) + two_reads.feed(data[half:]) + two_reads.finish()
        assert one_read.feed(data) + one_read.finish() == in_halves
        for dialect in DIALECTS.values():
            dialect.decode_reply(data)
            if isinstance(body := json_or_none(data), dict):
                Request(dialect.as_chat(body)).tools  # noqa: B018
    except StreamcheckError:
        pass
    Path(INPUT.name).write_bytes(data)
    try:
        for loaded in Loader(FAMILIES).load_all(INPUT.name):
            msgspec.json.encode(check(loaded))
    except StreamcheckError:
        pass


def mutate(data, max_size, seed):
    """Random bytes seldom leave JSON valid, so usually replace a value, a key or a line instead."""
    rng = random.Random(seed)
    lines, values = data.split(b"\n"), list(FLAT_JSON_VALUE.finditer(data))
    roll = rng.random()
    if roll < 0.25 or not values:
        return atheris.Mutate(data, max_size)
    if roll < 0.5:
        lines[rng.randrange(len(lines))] = rng.choice([b"", *lines])
        return b"\n".join(lines)[:max_size]
    old = rng.choice(values)
    new = rng.choice([rng.choice(values)[0], rng.choice(UNUSUAL_VALUES)])
    return (data[: old.start()] + new + data[old.end() :])[:max_size]


def write_seed_corpus(folder):
    texts = [write(events) for write in FORMATS.values() for events in STREAMS.values()]
    texts += [surround(texts[0]) for surround in SURROUNDINGS.values()]
    texts += [path.read_text() for path in Path(__file__).parents[1].glob("recording/*.jsonl")]
    texts += EXAMPLES.values()
    folder.mkdir(exist_ok=True)
    for number, text in enumerate(texts):
        (folder / f"seed-{number}").write_text(text)


if __name__ == "__main__":
    write_seed_corpus(Path(sys.argv[1]))
    atheris.Setup(sys.argv, read, custom_mutator=mutate)
    atheris.Fuzz()
