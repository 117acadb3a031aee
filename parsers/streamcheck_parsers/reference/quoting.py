"""Follows Markdown code spans and fences, in which a marker is only being talked about."""

import re

_FENCE = 3
_PARTS = re.compile(r"`+|\n|[^`\n]+")


class Quoting:
    """Gives the same answer however the text was cut, even inside a run of backticks."""

    def __init__(self) -> None:
        self._opener = 0  # The length of the run that opened the code; 0 outside code.
        self._run = 0  # The backticks at the end of the text so far.

    def feed(self, text: str) -> None:
        if not (self._opener or self._run or "`" in text):
            return
        for part in _PARTS.findall(text):
            if part[0] == "`":
                self._run += len(part)
                continue
            self._opener, self._run = self._settled(), 0
            if part == "\n" and self._opener < _FENCE:
                self._opener = 0

    @property
    def in_code(self) -> bool:
        return self._settled() > 0

    @property
    def just_opened(self) -> bool:
        """The last character is the backtick that opens a code span."""
        return not self._opener and 0 < self._run < _FENCE

    def _settled(self) -> int:
        if not self._opener:
            return self._run
        closes = self._run == self._opener or self._run >= self._opener >= _FENCE
        return 0 if closes else self._opener
