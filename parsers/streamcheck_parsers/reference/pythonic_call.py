"""The `CallReader` for the `Pythonic` syntax, which converts `(port="Brest", days=[1, 2])` to JSON.

A top-level argument goes through the `ArgumentWriter`, which gives it the type in the tool's
schema. What is nested inside a list or a dict is translated as it stands.
"""

import json
import re
from enum import Enum, auto
from functools import cache
from typing import Any

from streamcheck_parsers.formats import Pythonic
from streamcheck_parsers.reference.arguments import ArgumentWriter, json_escape, literal_to_json
from streamcheck_parsers.reference.pieces import Piece, PieceKind, ReadStatus
from streamcheck_parsers.tags import pattern_for_any

_PYTHON_QUOTES = ('"""', "'''", '"', "'")
_CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_SPACE = re.compile(r"\s+")
_ESCAPE = re.compile(
    r"\\(?:(?P<json>u[0-9a-fA-F]{4})|(?P<hex>x[0-9a-fA-F]{2}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4})"
    r"|(?P<octal>[0-7]{1,3})|(?P<other>.))",
    re.DOTALL,
)
_PARTIAL_ESCAPE = re.compile(
    r"\\(?:x[0-9a-fA-F]?|u[0-9a-fA-F]{0,3}|U[0-9a-fA-F]{0,7}|[0-7]{0,2})\Z"
)
_SIMPLE_ESCAPES = dict(zip("abfnrtv\\'\"", "\a\b\f\n\r\t\v\\'\"", strict=True)) | {"\n": ""}

_Progress = tuple[int, str]
"""The offset that was reached, and the JSON to send for the text up to there.

The offset does not move if more text is needed. This is a plain tuple, as it is made for each step.
"""


class _Expect(Enum):
    OPENING_BRACKET = auto()
    KEY = auto()
    ASSIGN = auto()
    VALUE = auto()
    COMMA = auto()


@cache
def _unquoted_patterns(syntax: Pythonic) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Return the patterns for a key and for a value that are not in quotes."""
    ends = re.escape(",(){}[]<\n" + syntax.comma.strip())
    key = re.compile(f'[^{ends}{re.escape(syntax.assign.strip())}:="]{{1,256}}')
    return key, re.compile(f"[^{ends}]{{1,1024}}")


class PythonicReader:
    def __init__(self, name: str, syntax: Pythonic, schema: Any) -> None:
        self.name: str | None = name
        self.status = ReadStatus.IN_PROGRESS
        self._syntax = syntax
        self._quotes = (syntax.quote, '"') if syntax.quote else _PYTHON_QUOTES
        self._unquoted_key, self._unquoted_value = _unquoted_patterns(syntax)
        self._writer = ArgumentWriter(schema)
        self._expect = _Expect.OPENING_BRACKET
        self._closing_brackets: list[str] = []
        """The closing bracket for each bracket that is open, with the innermost last."""
        self._unsent_comma = ""
        """A comma waits for the next item, since Python allows a trailing one and JSON does not."""
        self._open_quote = ""
        """The quote that will end the current string. It is empty outside strings."""
        self._key: list[str] = []
        """The escaped text of the current key so far."""

    @property
    def _at_top_level(self) -> bool:
        return len(self._closing_brackets) == 1

    @property
    def _items_have_keys(self) -> bool:
        return self._at_top_level or self._closing_brackets[-1] == "}"

    def scan(self, text: str, at: int, pieces: list[Piece]) -> int:
        while at < len(text) and self.status is ReadStatus.IN_PROGRESS:
            read = self._read_in_string if self._open_quote else self._read_outside_string
            end, json_text = read(text, at)
            if end == at:
                break
            pieces.append(Piece(PieceKind.ARGUMENTS, text[at:end], json_text))
            at = end
        if self.status is ReadStatus.COMPLETE:
            pieces.append(Piece(PieceKind.ARGUMENTS_COMPLETE, ""))
        return at

    def _read_outside_string(self, text: str, at: int) -> _Progress:
        if space := _SPACE.match(text, at):
            return space.end(), ""
        char, expect = text[at], self._expect
        quote = self._quotes[0]  # A marker that serves as the quote may start with a bracket.
        if expect is _Expect.OPENING_BRACKET or (
            expect is _Expect.VALUE
            and char in _CLOSING_BRACKETS
            and not quote.startswith(text[at : at + len(quote)])
        ):
            return at + 1, self._open_bracket(char)
        lacks_value = expect is _Expect.ASSIGN or (
            expect is _Expect.VALUE and self._items_have_keys
        )
        if char == self._closing_brackets[-1] and not lacks_value:
            return at + 1, self._close_bracket()
        if expect is _Expect.ASSIGN and char == (
            self._syntax.assign.strip() if self._at_top_level else ":"
        ):
            self._expect = _Expect.VALUE
            return at + 1, self._end_key()
        if expect is _Expect.COMMA and char in (",", self._syntax.comma.strip()):
            self._unsent_comma = "" if self._at_top_level else ", "
            self._expect_item()
            return at + 1, ""
        if expect in (_Expect.KEY, _Expect.VALUE):
            return self._read_key_or_value(text, at)
        self.status = ReadStatus.MALFORMED
        return at, ""

    def _read_key_or_value(self, text: str, at: int) -> _Progress:
        is_key = self._expect is _Expect.KEY
        for quote in self._quotes:
            if text.startswith(quote, at):
                self._open_quote = quote
                if is_key:
                    return at + len(quote), ""
                if self._at_top_level:
                    return at + len(quote), self._writer.start_value(written_as_string=True)
                return at + len(quote), self._after_comma('"')
            if quote.startswith(text[at : at + len(quote)]):  # The text ends inside this quote.
                return at, ""
        word = (self._unquoted_key if is_key else self._unquoted_value).match(text, at)
        if not word:
            self.status = ReadStatus.MALFORMED
        if not word or word.end() == len(text):
            return at, ""
        unquoted = word[0].rstrip()
        if is_key:
            self._key, self._expect = [json_escape(unquoted)], _Expect.ASSIGN
            return word.end(), ""
        self._expect = _Expect.COMMA
        if not self._at_top_level:
            return word.end(), self._after_comma(
                literal_to_json(unquoted) or f'"{json_escape(unquoted)}"'
            )
        json_text = self._writer.start_value(written_as_string=False)
        json_text += self._writer.add_to_value(json_escape(unquoted))
        return word.end(), json_text + self._writer.end_value()

    def _read_in_string(self, text: str, at: int) -> _Progress:
        has_escapes = self._open_quote != self._syntax.quote
        significant = (self._open_quote, "\\") if has_escapes else (self._open_quote,)
        found = pattern_for_any(significant, partial=True).search(text, at)
        end = found.start() if found else len(text)
        if end > at:
            return end, self._add_to_string(json_escape(text[at:end]))
        if text.startswith(self._open_quote, at):
            end, self._open_quote = at + len(self._open_quote), ""
            if self._expect is _Expect.KEY:
                self._expect = _Expect.ASSIGN
                return end, ""
            self._expect = _Expect.COMMA
            return end, self._writer.end_value() if self._at_top_level else '"'
        if _PARTIAL_ESCAPE.match(text, at) or not (escape := _ESCAPE.match(text, at)):
            return at, ""
        return escape.end(), self._add_to_string(_escape_to_json(escape))

    def _add_to_string(self, escaped_text: str) -> str:
        if self._expect is _Expect.KEY:
            self._key.append(escaped_text)
            return ""
        return self._writer.add_to_value(escaped_text) if self._at_top_level else escaped_text

    def _end_key(self) -> str:
        key, self._key = f'"{"".join(self._key)}"', []
        return (
            self._writer.add_key(json.loads(key))
            if self._at_top_level
            else self._after_comma(f"{key}: ")
        )

    def _after_comma(self, item_start: str) -> str:
        """Return the start of a nested item, after the comma that was waiting for it, if any."""
        comma, self._unsent_comma = self._unsent_comma, ""
        return comma + item_start

    def _expect_item(self) -> None:
        self._expect = _Expect.KEY if self._items_have_keys else _Expect.VALUE

    def _open_bracket(self, char: str) -> str:
        self._closing_brackets.append(_CLOSING_BRACKETS[char])
        self._expect_item()
        return "" if self._at_top_level else self._after_comma("{" if char == "{" else "[")

    def _close_bracket(self) -> str:
        closer, self._expect, self._unsent_comma = self._closing_brackets.pop(), _Expect.COMMA, ""
        if self._closing_brackets:
            return "}" if closer == "}" else "]"
        self.status = ReadStatus.COMPLETE
        return self._writer.close()


def _escape_to_json(escape: re.Match[str]) -> str:
    if escape["json"]:  # JSON has the same escape.
        return escape[0]
    if escape["other"]:
        return json_escape(_SIMPLE_ESCAPES.get(escape["other"], escape[0]))
    return json_escape(
        chr(int(escape["octal"], 8) if escape["octal"] else int(escape["hex"][1:], 16))
    )
