"""`replay --parser` on the worst streams. Were it quadratic, each figure would be near 16."""

from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from benchmarks.figures import Figure, paired, timed

Row = tuple[str, dict[str, Any]]
"""One chunk's token and its delta."""
_MARKERS = ("<think>", "</think>", "<tool_call>", "</tool_call>")


def _call(index: int, **function: str) -> dict[str, Any]:
    identity = {"id": f"c{index}", "type": "function"} if "name" in function else {}
    return {"tool_calls": [{"index": index, **identity, "function": function}]}


def _huge_argument(size: int) -> Iterator[Row]:
    yield "<tool_call>", {}
    yield '{"name": "f", "arguments": {"a": "', _call(0, name="f", arguments='{"a": "')
    yield from [(" some words", _call(0, arguments=" some words"))] * size
    yield '"}}', _call(0, arguments='"}')
    yield "</tool_call>", {}


def _near_markers(size: int) -> Iterator[Row]:
    words = ("<tool_", " </thin", " `<think>`", " <function", "k> <")
    yield "<think>", {}
    yield from ((words[n % 5], {"reasoning": words[n % 5]}) for n in range(size))


def _calls(size: int) -> Iterator[Row]:
    for n in range(size // 10):
        yield "<tool_call>", {}
        yield '{"name": "f", "arguments": {}}', _call(n, name="f", arguments="{}")
        yield "</tool_call>", {}


def _lost_calls(size: int) -> Iterator[Row]:
    yield from ((token, {"content": token}) for token, _ in _calls(size))
    yield "", {**_call(0, name="f", arguments="{}")}


def _losses(size: int) -> Iterator[Row]:
    yield from ((f" word{n} x", {"content": f" word{n}"}) for n in range(size))


def _extras(size: int) -> Iterator[Row]:
    yield from ((f" word{n}", {"content": f" word{n} ?!"}) for n in range(size))


def _leaks(size: int) -> Iterator[Row]:
    yield from [("<think>", {}), ("a", {"reasoning": "a"}), ("</think>", {})]
    yield from [("</think>", {"content": "</think>"})] * size


STREAMS: dict[str, Callable[[int], Iterator[Row]]] = {
    "one argument of 1 MB": _huge_argument,
    "100,000 near-markers": _near_markers,
    "10,000 calls": _calls,
    "10,000 calls sent as text": _lost_calls,
    "a loss in each of 100,000 chunks": _losses,
    "extra text in each": _extras,
    "a leak in each": _leaks,
}


def write(path: Path, rows: Iterator[Row], *, with_ids: bool = True) -> None:
    ids: dict[str, int] = {}
    wire = []
    for token, delta in [*rows, ("<|im_end|>", {})]:
        choice: dict[str, object] = {"delta": delta}
        choice |= {"token_ids": [ids.setdefault(token, len(ids))]} if with_ids else {}
        choice |= {"finish_reason": "stop"} if token == "<|im_end|>" else {}
        event = msgspec.json.encode({"choices": [choice]}).decode()
        wire.append({"type": "wire", "at": 0, "text": f"data: {event}\n\n"})
    tokens = [
        {"id": n, "text": t, "added": t in _MARKERS or "|" in t, "special": "|" in t}
        for t, n in ids.items()
    ]
    records = [
        {"type": "streamcheck", "format": 1, "dialect": "chat"},
        {"type": "request", "body": {"tools": [{"function": {"name": "f"}}]}},
        {"type": "tokens", "source": "a benchmark", "tokens": tokens},
    ]
    path.write_bytes(msgspec.json.Encoder().encode_lines([*records, *wire]))


def measure() -> Iterator[Figure]:
    with TemporaryDirectory() as folder:
        paths = {size: Path(folder, str(size)) for size in (100_000, 25_000)}
        for what, rows in STREAMS.items():
            for with_ids in (True, False):
                for size, path in paths.items():
                    write(path, rows(size), with_ids=with_ids)
                whole, quarter = (
                    timed("-m", "streamcheck", "replay", p, "-p", "qwen3") for p in paths.values()
                )
                name = f"{what}{'' if with_ids else ', no IDs'} ÷ a quarter of it"
                yield paired(name, whole, quarter, 6, rounds=3)
