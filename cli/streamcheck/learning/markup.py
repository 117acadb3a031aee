"""Compares stretches of markup without ever splitting a marker or a word.

`<tool_call>` and `<think>` both start with `<t`, but have nothing in common. So text is compared in
*units*: a marker, a word, or one other character. A *tag* is a run of units that belong together,
such as `</think>` or `<|open|>response<|sep|>`.
"""

import re
from collections.abc import Iterable
from itertools import accumulate

from streamcheck_parsers.tags import MARKER_SHAPES

_SYMBOL = r"[^\x00-\x7f\w\s]"
_WORDS = r" ?/?\w[\w:/-]*(?: \w+){0,3} ?"
_RUNS = (re.escape(character * length) for length in (3, 2) for character in "~=@#%$*^+!:|&-")
_SHAPES = re.compile(
    "|".join([MARKER_SHAPES, _SYMBOL + _WORDS + _SYMBOL, *(run + _WORDS + run for run in _RUNS)])
)
"""Beside the usual shapes, any words between symbols, as in `⟪call⟫` or `=== CALL ===`."""


class Markup:
    def __init__(self, added_tokens: Iterable[str]) -> None:
        """Added tokens are markers too, even if they do not look like one."""
        odd = [t for t in added_tokens if len(t.strip()) > 2 and not _SHAPES.fullmatch(t)]
        odd = [re.escape(t) for t in sorted(odd, key=len, reverse=True) if not t.isalnum()]
        self._marker = re.compile("|".join([_SHAPES.pattern, *odd])) if odd else _SHAPES
        self._unit = re.compile(rf"{self._marker.pattern}|\w+|.", re.DOTALL)

    def units(self, text: str) -> list[str]:
        return self._unit.findall(text)

    def markers(self, text: str) -> list[str]:
        return self._marker.findall(text)

    def is_marker(self, text: str) -> bool:
        return bool(self._marker.fullmatch(text))

    def words(self, text: str) -> list[str]:
        """Split the text at its whitespace, and make each marker a word of its own."""
        parts = re.split(f"({self._marker.pattern})", text)
        return [w for n, part in enumerate(parts) for w in ([part] if n % 2 else part.split())]

    def common_start(self, *texts: str) -> str:
        return "".join(_shared([self.units(text) for text in texts]))

    def common_end(self, *texts: str) -> str:
        return "".join(reversed(_shared([self.units(text)[::-1] for text in texts])))

    def tags(self, text: str) -> list[str]:
        """Split the text wherever one marker follows another. Whitespace stays with the first."""
        tags, previous = [""], ""
        for unit in self.units(text):
            starts_line = tags[-1].strip() and tags[-1].endswith("\n")
            if self.is_marker(unit) and (self.is_marker(previous) or starts_line):
                tags.append("")
            tags[-1] += unit
            previous = previous if unit.isspace() else unit
        return tags if text.strip() else []

    def split_joint(self, before_first: str, between: str, after_last: str) -> tuple[str, str, str]:
        """Split the text between two items into one's end, a separator and the next one's start.

        An item's end also follows the last item, and its start also precedes the first. Where both
        claim some text, the cut goes where one marker ends and the next begins.
        """
        end = len(self.common_start(between, after_last))
        start = len(between) - len(self.common_end(before_first, between))
        if end > start:
            edges = [0, *accumulate(map(len, self.units(between)))]
            cuts = [n for n in reversed(edges) if start <= n <= end]
            between_tags = (n for n in cuts if re.search(r">\s*\Z", between[:n]))
            end = start = next(between_tags, end)
        return between[:end], between[end:start], between[start:]


def _shared(sequences: list[list[str]]) -> list[str]:
    for length, units in enumerate(zip(*sequences, strict=False)):
        if len(set(units)) > 1:
            return sequences[0][:length]
    return min(sequences, key=len)


def without_start(text: str, start: str) -> str | None:
    """Remove `start`, whatever its whitespace. Return None if the text does not begin with it."""
    at = 0
    for character in "".join(start.split()):
        while text[at : at + 1].isspace():
            at += 1
        if not text.startswith(character, at):
            return None
        at += 1
    return text[at:] if at else None


def without_end(text: str, end: str) -> str | None:
    rest = without_start(text[::-1], end[::-1])
    return None if rest is None else rest[::-1]


def leading_space(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]
