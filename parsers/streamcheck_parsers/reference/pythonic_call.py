"""Reads keyword arguments with literal values, a little at a time, and writes them as JSON."""

import json
import re
from enum import Enum, auto
from typing import Any

from streamcheck_parsers.formats import Pythonic
from streamcheck_parsers.reference.arguments import ArgumentWriter, as_literal, escaped
from streamcheck_parsers.reference.pieces import Outcome, Piece, PieceKind
from streamcheck_parsers.tags import finder

_QUOTES = ('"""', "'''", '"', "'")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_SPACE = re.compile(r"\s+")
_KEY = re.compile(r"""[^:=,(){}\[\]<"\n]{1,256}""")
_WORD = re.compile(r"[^,(){}\[\]<\n]{1,1024}")
_ESCAPE = re.compile(
    r"\\(?:(?P<json>u[0-9a-fA-F]{4})|(?P<hex>x[0-9a-fA-F]{2}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4})"
    r"|(?P<octal>[0-7]{1,3})|(?P<other>.))",
    re.DOTALL,
)
_CUT_ESCAPE = re.compile(r"\\(?:x[0-9a-fA-F]?|u[0-9a-fA-F]{0,3}|U[0-9a-fA-F]{0,7}|[0-7]{0,2})\Z")
_ESCAPED = dict(zip("abfnrtv\\'\"", "\a\b\f\n\r\t\v\\'\"", strict=True)) | {"\n": ""}


class _Expect(Enum):
    OPENER = auto()
    KEY = auto()
    ASSIGN = auto()
    VALUE = auto()
    COMMA = auto()


class PythonicCall:
    def __init__(self, name: str, syntax: Pythonic, schema: Any) -> None:
        self.name: str | None = name
        self.outcome = Outcome.OPEN
        self._syntax = syntax
        self._quotes = (syntax.quote, '"') if syntax.quote else _QUOTES
        self._writer = ArgumentWriter(schema)
        self._expect = _Expect.OPENER
        self._closers: list[str] = []
        self._comma = ""  # It is sent with the next item, since Python allows one after the last.
        self._quote = ""
        self._key: list[str] = []

    @property
    def _at_top(self) -> bool:
        return len(self._closers) == 1

    def scan(self, text: str, at: int, pieces: list[Piece]) -> int:
        """Label text from `at` as far as it can be told, and return where that was."""
        while at < len(text) and self.outcome is Outcome.OPEN:
            end, value = (self._in_string if self._quote else self._between)(text, at)
            if end == at:
                break
            pieces.append(Piece(PieceKind.ARGUMENTS, text[at:end], value))
            at = end
        if self.outcome is Outcome.WHOLE:
            pieces.append(Piece(PieceKind.COMPLETE, ""))
        return at

    def _between(self, text: str, at: int) -> tuple[int, str]:
        if space := _SPACE.match(text, at):
            return space.end(), ""
        char, expect = text[at], self._expect
        if expect is _Expect.OPENER or (expect is _Expect.VALUE and char in _CLOSERS):
            return at + 1, self._open(char)
        awaits_value = expect is _Expect.VALUE and (self._at_top or self._closers[-1] == "}")
        if char == self._closers[-1] and expect is not _Expect.ASSIGN and not awaits_value:
            return at + 1, self._close()
        if expect is _Expect.ASSIGN and char == (self._syntax.assign if self._at_top else ":"):
            self._expect = _Expect.VALUE
            return at + 1, self._end_key()
        if expect is _Expect.COMMA and char == ",":
            self._comma = "" if self._at_top else ", "
            self._start_item()
            return at + 1, ""
        if expect in (_Expect.KEY, _Expect.VALUE):
            return self._key_or_value(text, at)
        self.outcome = Outcome.BROKEN
        return at, ""

    def _key_or_value(self, text: str, at: int) -> tuple[int, str]:
        is_key = self._expect is _Expect.KEY
        for quote in self._quotes:
            if text.startswith(quote, at):
                self._quote = quote
                if is_key:
                    return at + len(quote), ""
                opening = self._writer.start(True) if self._at_top else self._item('"')
                return at + len(quote), opening
            if quote.startswith(text[at : at + len(quote)]):
                return at, ""
        word = (_KEY if is_key else _WORD).match(text, at)
        if not word:
            self.outcome = Outcome.BROKEN
        if not word or word.end() == len(text):
            return at, ""
        words = word[0].rstrip()
        if is_key:
            self._key, self._expect = [escaped(words)], _Expect.ASSIGN
            return word.end(), ""
        self._expect = _Expect.COMMA
        if not self._at_top:
            return word.end(), self._item(as_literal(words) or f'"{escaped(words)}"')
        writer = self._writer
        return word.end(), writer.start(False) + writer.more(escaped(words)) + writer.end()

    def _in_string(self, text: str, at: int) -> tuple[int, str]:
        ends = (self._quote,) if self._quote == self._syntax.quote else (self._quote, "\\")
        found = finder(ends, cut=True).search(text, at)
        end = found.start() if found else len(text)
        if end > at:
            return end, self._more(escaped(text[at:end]))
        if text.startswith(self._quote, at):
            end, self._quote = at + len(self._quote), ""
            if self._expect is _Expect.KEY:
                self._expect = _Expect.ASSIGN
                return end, ""
            self._expect = _Expect.COMMA
            return end, self._writer.end() if self._at_top else '"'
        if _CUT_ESCAPE.match(text, at) or not (escape := _ESCAPE.match(text, at)):
            return at, ""
        return escape.end(), self._more(_as_json(escape))

    def _more(self, escaped_text: str) -> str:
        if self._expect is _Expect.KEY:
            self._key.append(escaped_text)
            return ""
        return self._writer.more(escaped_text) if self._at_top else escaped_text

    def _end_key(self) -> str:
        key, self._key = f'"{"".join(self._key)}"', []
        return self._writer.key(json.loads(key)) if self._at_top else self._item(f"{key}: ")

    def _item(self, start: str) -> str:
        comma, self._comma = self._comma, ""
        return comma + start

    def _start_item(self) -> None:
        keyed = self._at_top or self._closers[-1] == "}"
        self._expect = _Expect.KEY if keyed else _Expect.VALUE

    def _open(self, char: str) -> str:
        self._closers.append(_CLOSERS[char])
        self._start_item()
        return "" if self._at_top else self._item("{" if char == "{" else "[")

    def _close(self) -> str:
        closer, self._expect, self._comma = self._closers.pop(), _Expect.COMMA, ""
        if self._closers:
            return "}" if closer == "}" else "]"
        self.outcome = Outcome.WHOLE
        return self._writer.close()


def _as_json(escape: re.Match[str]) -> str:
    if escape["json"]:
        return escape[0]
    if escape["other"]:
        return escaped(_ESCAPED.get(escape["other"], escape[0]))
    return escaped(chr(int(escape["octal"], 8) if escape["octal"] else int(escape["hex"][1:], 16)))
