"""`check` on the worst pasted texts. Were it quadratic, each figure would be near 16."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.figures import Figure, paired, timed

_BYTES = 2_000_000
_START = 'log: {"choices": [{"delta": {"role": "assistant"}, "finish_reason": "stop"}]}\n'
"""This makes each text one that `check` accepts."""
REPEATED = {
    "objects that are never closed": '{"abcd": [1,\n',
    "escaped quotes on one line": '\\"data:',
    "fields with no brace": '"k": 1,\n',
    "printed deltas": "ChoiceDelta(content='a', role=None)\n",
    "the start of an error": "failed to parse json ",
    "strings inside strings": '"\\"data: x\\""\n',
    "code blocks": "```\nChoiceDelta(content='a', role=None)\n```\nand then\n",
    "carriage returns": "\r",
}


def measure() -> Iterator[Figure]:
    with TemporaryDirectory() as folder:
        paths = {size: Path(folder, str(size)) for size in (_BYTES, _BYTES // 4)}
        for what, text in REPEATED.items():
            for size, path in paths.items():
                path.write_text(_START + text * (size // len(text)))
            whole, quarter = (timed("-m", "streamcheck", "check", p) for p in paths.values())
            yield paired(f"2 MB of {what} ÷ a quarter of it", whole, quarter, 6, rounds=3)
