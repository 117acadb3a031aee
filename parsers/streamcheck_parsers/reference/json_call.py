"""The `CallReader`s for the two JSON syntaxes.

They find where values end, and do not validate them. Arguments are passed on as the model wrote
them, valid or not.
"""

import json
import re
from collections.abc import Sequence
from enum import Enum, auto

from streamcheck_parsers.formats import JsonWithName
from streamcheck_parsers.reference.pieces import Piece, PieceKind, ReadStatus
from streamcheck_parsers.tags import Tag

_SPACE = re.compile(r"\s*")
_SIGNIFICANT_IN_STRING = re.compile(r'["\\]')
_SIGNIFICANT_IN_BRACKETS = re.compile(r'["{}\[\]<]')
_END_OF_SCALAR = re.compile(r"[,}\]<\s]")


class ValueScanner:
    """Finds the end of one JSON value.

    Outside a string, `<` can only be the start of a marker, so the value is malformed there.
    """

    def __init__(self, first_character: str) -> None:
        self.first_character = first_character
        self.status = ReadStatus.IN_PROGRESS
        self._depth = 0
        self._in_string = False
        self._after_backslash = False

    def scan(self, text: str, at: int) -> int:
        """Return the offset up to which the text belongs to this value."""
        if self.first_character not in '"{[':  # A number, `true`, `false` or `null`.
            if end := _END_OF_SCALAR.search(text, at):
                self.status = ReadStatus.COMPLETE
            return end.start() if end else len(text)
        while at < len(text):
            if self._after_backslash:
                self._after_backslash, at = False, at + 1
                continue
            found = (
                _SIGNIFICANT_IN_STRING if self._in_string else _SIGNIFICANT_IN_BRACKETS
            ).search(text, at)
            if not found:
                break
            char, at = found[0], found.end()
            if char == "<":
                self.status = ReadStatus.MALFORMED
                return at - 1
            if char == "\\":
                self._after_backslash = True
            elif char == '"':
                self._in_string = not self._in_string
            else:
                self._depth += 1 if char in "{[" else -1
            if not (self._depth or self._in_string):
                self.status = ReadStatus.COMPLETE
                return at
        return len(text)


class JsonArgumentsReader:
    """Reads the `Json` syntax: the arguments of a call whose header had the name."""

    def __init__(self, name: str, end_tags: Sequence[Tag]) -> None:
        self.name: str | None = name
        self.status = ReadStatus.IN_PROGRESS
        self._end_tags = end_tags
        self._value: ValueScanner | None = None

    def scan(self, text: str, at: int, pieces: list[Piece]) -> int:
        if not self._value:
            if space := _SPACE.match(text, at):
                pieces.append(Piece(PieceKind.CALL_SYNTAX, space[0]))
                at = space.end()
            if any(tag.pattern.match(text, at) for tag in self._end_tags):  # No arguments at all.
                pieces += [
                    Piece(PieceKind.ARGUMENTS, "", "{}"),
                    Piece(PieceKind.ARGUMENTS_COMPLETE, ""),
                ]
                self.status = ReadStatus.COMPLETE
                return at
            if at == len(text) or any(
                tag.partial_pattern.match(text, at) for tag in self._end_tags
            ):
                return at
            if text[at] not in '{["':
                self.status = ReadStatus.MALFORMED
                return at
            self._value = ValueScanner(text[at])
        end = self._value.scan(text, at)
        pieces.append(Piece(PieceKind.ARGUMENTS, text[at:end], text[at:end]))
        self.status = self._value.status
        if self.status is ReadStatus.COMPLETE:
            pieces.append(Piece(PieceKind.ARGUMENTS_COMPLETE, ""))
        return end


class _Expect(Enum):
    """What must come next in the outer object."""

    OBJECT = auto()
    KEY = auto()
    COLON = auto()
    VALUE = auto()
    COMMA = auto()


_AFTER_PUNCTUATION = {
    (_Expect.OBJECT, "{"): _Expect.KEY,
    (_Expect.COLON, ":"): _Expect.VALUE,
    (_Expect.COMMA, ","): _Expect.KEY,
}


class JsonWithNameReader:
    """Reads the `JsonWithName` syntax: an object with a name and arguments, in either order."""

    def __init__(self, syntax: JsonWithName, *, needs_arguments_key: bool) -> None:
        """With `needs_arguments_key`, the name counts only once there is a key for arguments too.

        That distinguishes a call with no marker from an answer in JSON that has a "name".
        """
        self.name: str | None = None
        self.status = ReadStatus.IN_PROGRESS
        self._name_key, self._arguments_keys = syntax.name_key, syntax.arguments_keys
        self._awaits_arguments_key = needs_arguments_key
        self._name_value: str | None = None
        """The value of the name's key. It becomes `name` when the object is known to be a call."""
        self._expect = _Expect.OBJECT
        self._key: str | None = None
        self._value: ValueScanner | None = None
        """The scanner for the key or the value that is being read."""
        self._value_text: list[str] = []
        """Its text so far, unless it is being streamed as the arguments."""
        self._has_arguments = False

    def scan(self, text: str, at: int, pieces: list[Piece]) -> int:
        while at < len(text) and self.status is ReadStatus.IN_PROGRESS:
            if self._value:
                at = self._scan_value(self._value, text, at, pieces)
            else:
                at = self._scan_punctuation(text, at, pieces)
        return at

    def _scan_punctuation(self, text: str, at: int, pieces: list[Piece]) -> int:
        space = _SPACE.match(text, at)
        if space and space[0]:
            pieces.append(Piece(PieceKind.CALL_SYNTAX, space[0]))
            return space.end()
        char = text[at]
        if following := _AFTER_PUNCTUATION.get((self._expect, char)):
            self._expect = following
            pieces.append(Piece(PieceKind.CALL_SYNTAX, char))
            return at + 1
        if char == "}" and self._expect in (_Expect.KEY, _Expect.COMMA):
            if not self._has_arguments:
                self._end_arguments("{}", pieces)
            pieces.append(Piece(PieceKind.CALL_SYNTAX, char))
            self.status = ReadStatus.COMPLETE
            return at + 1
        starts_key = self._expect is _Expect.KEY and char == '"'
        if starts_key or (self._expect is _Expect.VALUE and char not in ",}]<"):
            self._value, self._value_text = ValueScanner(char), []
        else:
            self.status = ReadStatus.MALFORMED
        return at

    def _scan_value(self, value: ValueScanner, text: str, at: int, pieces: list[Piece]) -> int:
        end = value.scan(text, at)
        fragment = text[at:end]
        is_arguments = (
            self._expect is _Expect.VALUE
            and self._key in self._arguments_keys
            and not self._has_arguments
        )
        if is_arguments and value.first_character in "{[":
            pieces.append(Piece(PieceKind.ARGUMENTS, fragment, fragment))
        else:
            pieces.append(Piece(PieceKind.CALL_SYNTAX, fragment))
            self._value_text.append(fragment)
        if value.status is ReadStatus.MALFORMED:
            self.status = ReadStatus.MALFORMED
        elif value.status is ReadStatus.COMPLETE:
            self._end_value("".join(self._value_text), is_arguments, pieces)
        return end

    def _end_value(self, raw: str, is_arguments: bool, pieces: list[Piece]) -> None:
        self._value = None
        string = _decode_string(raw)
        if self._expect is _Expect.KEY:
            self._key, self._expect = string, _Expect.COLON
            if string in self._arguments_keys:
                self._awaits_arguments_key = False
        elif is_arguments:
            self._expect = _Expect.COMMA
            # Some models write the arguments as a string of JSON, or as null if there are none.
            # An object has been streamed already, and `raw` is empty then.
            is_empty = raw == "null" or string == ""
            self._end_arguments("{}" if is_empty else string or raw, pieces)
        else:
            self._expect = _Expect.COMMA
            if self._key == self._name_key and not self._name_value:
                self._name_value = string
        if not self._awaits_arguments_key:
            self.name = self._name_value or None

    def _end_arguments(self, unsent_json: str, pieces: list[Piece]) -> None:
        self._has_arguments = True
        pieces += [
            Piece(PieceKind.ARGUMENTS, "", unsent_json),
            Piece(PieceKind.ARGUMENTS_COMPLETE, ""),
        ]


def _decode_string(raw: str) -> str | None:
    """Return the value of a JSON string, or None if the text is not one."""
    if not raw.startswith('"'):
        return None
    try:
        return str(json.loads(raw, strict=False))
    except ValueError:
        return None
