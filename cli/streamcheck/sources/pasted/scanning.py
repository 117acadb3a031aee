"""Cuts lines into values, in one pass. A value may run over several lines, each with a prefix."""

import re
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

from streamcheck.sources.pasted.reprs import fields_as_call
from streamcheck.wire.payloads import MAX_DEPTH, too_deep

Kind = Literal["value", "string", "broken", "field", "done", "gap"]

_START = re.compile(
    r"""
      (?P<data>\bdata:\ ?)?(?:
        (?P<done>\[DONE\])
      | (?P<value>\{(?=\s*+(?:["']|\w++:\ |$)) | \b[A-Z]\w*+(?:\[\w*+\])?\((?=\w++=|$))
      )
    | (?P<string>\bb["'] | (?<==)" | ["'](?=data:|event:|\{["'\\]) | ^\s*+["'])
    | (?P<fields>\bmodel=(?='[^']*+'\ created_at=))
    | (?P<field>\b(?:event|id|retry):\ ?[\w.-]*+\s*+$ | ^:)
    | (?P<text>\bdata:)
    """,
    re.VERBOSE,
)
_STRINGS = {q: re.compile(rf"{q}(?:[^{q}\\]++|\\.)*+{q}") for q in "\"'"}
_TO_BRACKET = re.compile(
    r"""(?:[^"'{}\[\]()]++|"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+')*+(.?)""", re.DOTALL
)
_NEW_EVENT = re.compile(r"[>\s]*+(data:|event:|```|$)")
_GAP = re.compile(r"[\s>#/(\[<]*+(\.\.\.|…|snip\b|truncated\b|\d+ (more )?(lines|chunks|events)\b)")
_DIGITS = re.compile(r"\s*+\d++")
_LONGEST_PREFIX = 160


class Found(NamedTuple):
    kind: Kind
    text: str
    lines: range
    is_data: bool = False
    """It follows `data:`."""


@dataclass
class _Open:
    """A value whose closing bracket has not come."""

    line: int
    prefix: str
    is_data: bool
    pieces: list[str] = field(default_factory=list)
    depth: int = 0
    pattern: re.Pattern[str] | None = None
    """Matches the prefix on later lines."""
    in_string: str = ""
    """The quote, and any backslash, that a terminal's wrapping left open."""

    def read(self, line: str, start: int) -> int | None:
        """Take in a line, and return where the value ends if it does."""
        text, at, carried = self.in_string + line, start, len(self.in_string)
        if self.pieces and not carried:
            self.pieces.append("\n" if self.pieces[-1][-1:] in ("'", " ") else "")
        while (found := _TO_BRACKET.match(text, at)) and found[1] and found[1] not in "\"'":
            at = found.end()
            self.depth += 1 if found[1] in "{[(" else -1
            if self.depth > MAX_DEPTH:
                raise too_deep()
            if not self.depth:
                self.pieces.append(line[start : at - carried])
                return at - carried
        quote = found[1] if found else ""
        self.in_string = quote and quote + "\\" * ((len(text) - len(text.rstrip("\\"))) % 2)
        self.pieces.append(line[start:])
        return None

    def continuation(self, line: str) -> str | None:
        """Return the line without its prefix, or None if it starts something else."""
        self.pattern = self.pattern or _like(self.prefix)
        after = prefix.end() if (prefix := self.pattern.match(line)) else 0
        rest, first = line if self.in_string else line[after:], self.pieces[0]
        restarts = line.startswith(first[:6], after)
        return None if restarts or _NEW_EVENT.match(rest) else rest

    def found(self, kind: Kind, end: int) -> Found:
        return Found(kind, "".join(self.pieces), range(self.line, end), self.is_data)


def scan(lines: Iterable[str]) -> Iterator[Found]:
    value: _Open | None = None
    number = 0
    for number, line in enumerate(lines):
        at: int | None = 0
        if value and (rest := value.continuation(line)) is not None:
            line, at = rest, value.read(rest, 0)
            if at is not None:
                yield value.found("value", number + 1)
        elif value:
            yield value.found("broken", number)
        if at is not None:
            value = yield from _scan_line(line, at, number)
    if value:
        yield value.found("broken", number + 1)


def _scan_line(line: str, at: int, number: int) -> Generator[Found, None, _Open | None]:
    """Yield what the line holds from `at` on, and return the value that it leaves open."""
    here = range(number, number + 1)
    if not at and _GAP.match(line):
        yield Found("gap", "", here)
    while start := _START.search(line, at):
        kind, at = start.lastgroup, start.end()
        if kind == "value":
            begin = start.start("value")
            value = _Open(number, line[: min(begin, _LONGEST_PREFIX)], bool(start["data"]))
            if (end := value.read(line, begin)) is None:
                return value
            yield value.found("value", number + 1)
            at = end
        elif kind == "string":
            if not (literal := _STRINGS[line[at - 1]].match(line, at - 1)):
                continue
            yield Found("string", start[0].lstrip()[:-1] + literal[0], here)
            at = literal.end()
        elif kind == "done":
            yield Found("done", "", here)
        elif kind == "fields":
            yield Found("value", fields_as_call(line[start.start() :].rstrip()), here)
            break
        elif kind == "field":
            yield Found("field", start[0], here)
        elif start.start() <= _LONGEST_PREFIX and not line[: start.start()].strip("> \t"):
            yield Found("broken", line[at:].strip(), here, is_data=True)
            break
    return None


def _like(prefix: str) -> re.Pattern[str]:
    """Match as much of a line's start as is like this prefix, whatever its times and counts."""
    return _pattern(_DIGITS.sub("0", prefix))


@lru_cache(maxsize=64)
def _pattern(shape: str) -> re.Pattern[str]:
    steps = [_DIGITS.pattern if char == "0" else re.escape(char) for char in shape]
    return re.compile("".join(f"(?:{step}" for step in steps) + ")?" * len(steps))
