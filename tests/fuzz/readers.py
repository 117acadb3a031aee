"""Fuzzes the stream and recording readers. It is run by hand, and what it finds becomes a test.

uv run --with atheris python -m tests.fuzz.readers CORPUS_FOLDER -max_total_time=300
"""

import random
import re
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["streamcheck"]):
    from streamcheck import StreamcheckError, check
    from streamcheck.model.request import Request
    from streamcheck.recording.reader import is_recording, read_recording
    from streamcheck.sources.pasted import gathering  # noqa: F401
    from streamcheck.sources.saved import read_saved
    from streamcheck.wire import DIALECTS, Reader, chat, messages, ollama, responses  # noqa: F401
    from streamcheck.wire.payloads import value_of

import msgspec

from tests.events import STREAMS
from tests.sources.test_pasted import FORMS, SETTINGS

ATOM = re.compile(rb'"[^"\\]*"|\d+|null|\[[^][]*\]|\{[^{}]*\}')
ODD = rb'null 0 -1 1e999 99999999999999999999 true "" "\ud83e" "\ufffd" [] [[]] [{}] {}'.split()


def read(data):
    try:
        whole, halves, half = Reader(), Reader(), len(data) // 2
        in_halves = halves.feed(data[:half]) + halves.feed(data[half:]) + halves.finish()
        assert whole.feed(data) + whole.finish() == in_halves
        for dialect in DIALECTS.values():
            dialect.decode_reply(data)
            if isinstance(body := value_of(data), dict):
                Request(dialect.as_chat(body)).tools  # noqa: B018
        stream = read_recording(data, "") if is_recording(data) else read_saved(data, "")
        msgspec.json.encode(check(stream))
    except StreamcheckError:
        pass


def mutate(data, most, seed):
    """Random bytes seldom leave JSON whole, so more often change a value, a key or a line."""
    chance = random.Random(seed)
    lines, atoms = data.split(b"\n"), list(ATOM.finditer(data))
    roll = chance.random()
    if roll < 0.25 or not atoms:
        return atheris.Mutate(data, most)
    if roll < 0.5:
        lines[chance.randrange(len(lines))] = chance.choice([b"", *lines])
        return b"\n".join(lines)[:most]
    old, new = chance.choice(atoms), chance.choice([chance.choice(atoms)[0], chance.choice(ODD)])
    return (data[: old.start()] + new + data[old.end() :])[:most]


def seed(folder):
    texts = [form(events) for form in FORMS.values() for events in STREAMS.values()]
    texts += [setting(texts[0]) for setting in SETTINGS.values()]
    texts += [path.read_text() for path in Path(__file__).parents[1].glob("recording/*.jsonl")]
    folder.mkdir(exist_ok=True)
    for number, text in enumerate(texts):
        (folder / f"seed-{number}").write_text(text)


if __name__ == "__main__":
    seed(Path(sys.argv[1]))
    atheris.ParserConfig(sys.argv, read, custom_mutator=mutate)
    atheris.Fuzz()
