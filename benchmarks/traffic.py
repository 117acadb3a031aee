"""`check` and `diff` on a folder of one long conversation, whose requests are 2 MB each."""

import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.figures import Figure, python
from streamcheck.sources.samples import read_sample

_RECORDINGS = 1000
_EARLIER_TURNS = 200
_RESULT = "A line of a file that the agent has read.\n" * 240


def measure() -> Iterator[Figure]:
    with TemporaryDirectory() as folder:
        whole, tenth = Path(folder, "whole"), Path(folder, "tenth")
        _write(whole, _RECORDINGS)
        _write(tenth, _RECORDINGS // 10)
        for command, sides in (("check", 1), ("diff", 2)):
            many, few = (
                python("-m", "streamcheck", command, *[each] * sides, "--format=json", "--jobs=1")
                for each in (whole, tenth)
            )
            what = f"{command} of {_RECORDINGS:,} recordings ÷ a tenth of them"
            sizes = f"{many.megabytes:.0f} MB against {few.megabytes:.0f} MB"
            yield Figure(f"peak memory of {what}", many.megabytes / few.megabytes, 1.5, sizes)


def _write(folder: Path, count: int) -> None:
    """Each recording has the sample's reply, and a history that has moved on by one turn."""
    folder.mkdir()
    header, request, rest = read_sample("answer").split(b"\n", 2)
    record = json.loads(request)
    for number in range(count):
        turns = range(number, number + _EARLIER_TURNS)
        record["body"]["messages"] = [message for turn in turns for message in _turn(turn)]
        lines = [header, json.dumps(record).encode(), rest]
        (folder / f"{number:04}.jsonl").write_bytes(b"\n".join(lines))


def _turn(number: int) -> list[dict[str, object]]:
    call_id, function = f"call_{number:016}", {"name": "read", "arguments": f'{{"page": {number}}}'}
    return [
        {"role": "assistant", "tool_calls": [{"id": call_id, "function": function}]},
        {"role": "tool", "tool_call_id": call_id, "content": f"{number} {_RESULT}"},
    ]
