"""Reads one call written as JSON, a little at a time.

It finds where values end and does not validate them: arguments are passed on as the model wrote
them, broken or not.
"""

import json
import re
from collections.abc import Sequence
from enum import Enum, auto

from streamcheck_parsers.reference.pieces import Outcome, Piece, PieceKind
from streamcheck_parsers.tags import Tag

_ARGUMENT_KEYS = ("arguments", "parameters")
_SPACE = re.compile(r"\s*")
_IN_STRING = re.compile(r'["\\]')
_IN_BRACKETS = re.compile(r'["{}\[\]<]')
_AFTER_WORD = re.compile(r"[,}\]<\s]")


class _Value:
    """Finds the end of one JSON value. Outside a string, `<` can only be markup, and breaks it."""

    def __init__(self, first: str) -> None:
        self.first = first
        self.outcome = Outcome.OPEN
        self._depth = 0
        self._in_string = False
        self._escaped = False

    def scan(self, text: str, at: int) -> int:
        """Return the offset up to which the text belongs to this value."""
        if self.first not in '"{[':
            if end := _AFTER_WORD.search(text, at):
                self.outcome = Outcome.WHOLE
            return end.start() if end else len(text)
        while at < len(text):
            if self._escaped:
                self._escaped, at = False, at + 1
                continue
            found = (_IN_STRING if self._in_string else _IN_BRACKETS).search(text, at)
            if not found:
                break
            char, at = found[0], found.end()
            if char == "<":
                self.outcome = Outcome.BROKEN
                return at - 1
            if char == "\\":
                self._escaped = True
            elif char == '"':
                self._in_string = not self._in_string
            else:
                self._depth += 1 if char in "{[" else -1
            if not (self._depth or self._in_string):
                self.outcome = Outcome.WHOLE
                return at
        return len(text)


class JsonArguments:
    """The arguments of a call whose name came before them."""

    def __init__(self, name: str, closers: Sequence[Tag]) -> None:
        self.name: str | None = name
        self.outcome = Outcome.OPEN
        self._closers = closers
        self._value: _Value | None = None

    def scan(self, text: str, at: int, pieces: list[Piece]) -> int:
        if not self._value:
            if space := _SPACE.match(text, at):
                pieces.append(Piece(PieceKind.SYNTAX, space[0]))
                at = space.end()
            if any(tag.whole.match(text, at) for tag in self._closers):
                pieces += [Piece(PieceKind.ARGUMENTS, "", "{}"), Piece(PieceKind.COMPLETE, "")]
                self.outcome = Outcome.WHOLE
                return at
            if at == len(text) or any(tag.cut.match(text, at) for tag in self._closers):
                return at
            if text[at] not in '{["':
                self.outcome = Outcome.BROKEN
                return at
            self._value = _Value(text[at])
        end = self._value.scan(text, at)
        pieces.append(Piece(PieceKind.ARGUMENTS, text[at:end], text[at:end]))
        self.outcome = self._value.outcome
        if self.outcome is Outcome.WHOLE:
            pieces.append(Piece(PieceKind.COMPLETE, ""))
        return end


class _Expect(Enum):
    OBJECT = auto()
    KEY = auto()
    COLON = auto()
    VALUE = auto()
    COMMA = auto()


_PUNCTUATION = {
    (_Expect.OBJECT, "{"): _Expect.KEY,
    (_Expect.COLON, ":"): _Expect.VALUE,
    (_Expect.COMMA, ","): _Expect.KEY,
}


class JsonCall:
    """An object that holds a name and arguments, in either order."""

    def __init__(self, *, needs_arguments: bool) -> None:
        """`needs_arguments` tells a call with no marker from an answer that has a "name"."""
        self.name: str | None = None
        self.outcome = Outcome.OPEN
        self._needs_arguments = needs_arguments
        self._name: str | None = None
        self._expect = _Expect.OBJECT
        self._key: str | None = None
        self._value: _Value | None = None
        self._parts: list[str] = []
        self._has_arguments = False

    def scan(self, text: str, at: int, pieces: list[Piece]) -> int:
        while at < len(text) and self.outcome is Outcome.OPEN:
            if self._value:
                at = self._scan_value(self._value, text, at, pieces)
            else:
                at = self._scan_between(text, at, pieces)
        return at

    def _scan_between(self, text: str, at: int, pieces: list[Piece]) -> int:
        space = _SPACE.match(text, at)
        if space and space[0]:
            pieces.append(Piece(PieceKind.SYNTAX, space[0]))
            return space.end()
        char = text[at]
        if following := _PUNCTUATION.get((self._expect, char)):
            self._expect = following
            pieces.append(Piece(PieceKind.SYNTAX, char))
            return at + 1
        if char == "}" and self._expect in (_Expect.KEY, _Expect.COMMA):
            if not self._has_arguments:
                self._end_arguments("{}", pieces)
            pieces.append(Piece(PieceKind.SYNTAX, char))
            self.outcome = Outcome.WHOLE
            return at + 1
        starts_key = self._expect is _Expect.KEY and char == '"'
        if starts_key or (self._expect is _Expect.VALUE and char not in ",}]<"):
            self._value, self._parts = _Value(char), []
        else:
            self.outcome = Outcome.BROKEN
        return at

    def _scan_value(self, value: _Value, text: str, at: int, pieces: list[Piece]) -> int:
        end = value.scan(text, at)
        part = text[at:end]
        is_arguments = (
            self._expect is _Expect.VALUE
            and self._key in _ARGUMENT_KEYS
            and not self._has_arguments
        )
        streamed = is_arguments and value.first in "{["
        if streamed:
            pieces.append(Piece(PieceKind.ARGUMENTS, part, part))
        else:
            pieces.append(Piece(PieceKind.SYNTAX, part))
            self._parts.append(part)
        if value.outcome is Outcome.BROKEN:
            self.outcome = Outcome.BROKEN
        elif value.outcome is Outcome.WHOLE:
            self._end_value("".join(self._parts), is_arguments, pieces)
        return end

    def _end_value(self, raw: str, is_arguments: bool, pieces: list[Piece]) -> None:
        self._value = None
        string = _string(raw)
        if self._expect is _Expect.KEY:
            self._key, self._expect = string, _Expect.COLON
            self._needs_arguments &= string not in _ARGUMENT_KEYS
        elif is_arguments:
            self._expect = _Expect.COMMA
            # Some models write the arguments as a string of JSON, or null for none.
            self._end_arguments("{}" if raw == "null" or string == "" else string or raw, pieces)
        else:
            self._expect = _Expect.COMMA
            self._name = self._name or (string if self._key == "name" else None)
        if not self._needs_arguments:
            self.name = self._name or None

    def _end_arguments(self, rest: str, pieces: list[Piece]) -> None:
        self._has_arguments = True
        pieces += [Piece(PieceKind.ARGUMENTS, "", rest), Piece(PieceKind.COMPLETE, "")]


def _string(raw: str) -> str | None:
    if not raw.startswith('"'):
        return None
    try:
        return str(json.loads(raw, strict=False))
    except ValueError:
        return None
