"""Writes values as Python source that fits 88 columns.

Text is written only by `repr`, so nothing that comes from a stream can run as code.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

_WIDTH = 88
_INDENT = "    "


class Name(NamedTuple):
    """The name of a constant or a function in the file. It never comes from a stream."""

    source: str


class Call(NamedTuple):
    function: str
    arguments: tuple[object, ...] = ()
    keywords: Mapping[str, object] = {}


def literal(value: object, indent: str = "", used: int = 0) -> str:
    """The value starts on a line that has this `indent`, and then `used` other characters."""
    flat = _flat(value)
    if len(indent) + used + len(flat) < _WIDTH:
        return flat
    inner = indent + _INDENT
    if isinstance(value, str):
        parts = (inner + _flat(each) for each in _split(value, _WIDTH - len(inner)))
        return "\n".join(["(", *parts, f"{indent})"])
    if not (container := _items(value)):
        return flat
    opening, items, closing = container
    lines: list[str] = []
    for label, item in items:
        text = f"{label}{literal(item, inner, len(label))},"
        fits = lines and "\n" not in lines[-1] + text and len(lines[-1]) + len(text) < _WIDTH
        if fits and not isinstance(value, Call):
            lines[-1] += f" {text}"
        else:
            lines.append(inner + text)
    return "\n".join([opening, *lines, indent + closing])


def _split(text: str, width: int) -> Iterator[str]:
    """Divide a text into parts whose literals are at most this wide."""
    start = 0
    for end in range(1, len(text)):
        if len(repr(text[start : end + 1])) > width:
            yield text[start:end]
            start = end
    yield text[start:]


def _flat(value: object) -> str:
    if container := _items(value):
        opening, items, closing = container
        texts = [label + _flat(item) for label, item in items]
        comma = "," if type(value) is tuple and len(texts) == 1 else ""
        return f"{opening}{', '.join(texts)}{comma}{closing}"
    if isinstance(value, Name):
        return value.source
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    text = repr(value)
    # With no quotation mark of either kind inside it, a string can take those that formatters use.
    return text.replace("'", '"') if text.count("'") == 2 and '"' not in text else text


def _items(value: object) -> tuple[str, Iterable[tuple[str, object]], str] | None:
    if isinstance(value, Name):
        return None
    if isinstance(value, Call):
        keywords = [(f"{name}=", item) for name, item in value.keywords.items()]
        return f"{value.function}(", [*(("", item) for item in value.arguments), *keywords], ")"
    if isinstance(value, Mapping):
        return "{", [(f"{_flat(key)}: ", item) for key, item in value.items()], "}"
    if isinstance(value, list | tuple):
        opening, closing = ("[", "]") if isinstance(value, list) else ("(", ")")
        return opening, [("", item) for item in value], closing
    return None
