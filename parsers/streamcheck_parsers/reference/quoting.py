"""Follows Markdown code spans and fences, in which a marker is only being talked about."""

import re
from collections.abc import Iterator

_FENCE = 3
_PLAIN_MARKER = re.compile(r"[<\[]/?\w{1,4}[>\]]")
_INDENTED = re.compile(r"(?:\n(?: {4}|\t).*)*\n(?: {4}|\t)[ \t]*[<\[].*")
_LONGEST_BLOCK = 1000
_PARTS = re.compile(r"`+|~+|\n|[^`~\n]+")


class Quoting:
    """Gives the same answer however the text was cut, even inside a run of backticks."""

    def __init__(self) -> None:
        self._opener = ""  # The run of backticks or tildes that opened the code.
        self._run = ""  # The run at the end of the text so far.

    def feed(self, text: str) -> None:
        if not (self._opener or self._run or "`" in text or "~" in text):
            return
        for part in _PARTS.findall(text):
            if part[0] != self._run[:1]:
                self._opener, self._run = self.opener, ""
            if part[0] in "`~":
                self._run += part
            elif part == "\n" and len(self._opener) < _FENCE:
                self._opener = ""

    @property
    def opener(self) -> str:
        """What opened the code that the text ends in. Empty outside code."""
        run, opener = self._run, self._opener
        if not opener:
            return run if run.startswith(("`", "~" * _FENCE)) else ""
        closes = run == opener or (len(opener) >= _FENCE and run.startswith(opener))
        return "" if closes else opener

    @property
    def in_code(self) -> bool:
        return bool(self.opener)

    @property
    def just_opened(self) -> bool:
        """The last character is the backtick that opens a code span."""
        return not self._opener and self._run in ("`", "``")

    def end_in(self, text: str, start: int) -> tuple[bool, int]:
        """Say whether the open code is closed in the text from `start` on, and where it ends."""
        line_end = "|\n" if len(self.opener) < _FENCE else ""
        found = re.compile(re.escape(self.opener) + line_end).search(text, start)
        return (found[0] != "\n", found.start()) if found else (False, len(text))


def unquoted(pattern: re.Pattern[str], text: str, *, cut: bool = False) -> Iterator[re.Match[str]]:
    """Yield the matches outside code. Code that never closes quotes nothing, unless it was cut."""
    quoting, at = Quoting(), 0
    closes, closes_at = False, -1  # Where the open code ends, so that this is looked for only once.
    for found in pattern.finditer(text):
        quoting.feed(text[at : found.start()])
        at = found.start()
        if quoting.in_code and closes_at <= at:
            closes, closes_at = quoting.end_in(text, at)
        in_code = (quoting.in_code and (cut or closes)) or text.endswith("<code>", 0, at)
        if not (in_code or is_word(found) or is_indented(found)):
            yield found


def is_indented(found: re.Match[str]) -> bool:
    """Say whether it is in a line of markup in an indented block of code."""
    text, at = found.string, found.start()
    start = max(at - _LONGEST_BLOCK, 0)
    line, blank = text.rfind("\n", start, at), text.rfind("\n\n", start, at)
    return (
        blank >= 0
        and text.startswith(("\n    ", "\n\t"), line)
        and bool(_INDENTED.fullmatch(text, blank + 1, at + 1))
    )


def is_word(found: re.Match[str]) -> bool:
    """A short marker with no bar, such as `[ARGS]` or `<eos>`, is plain text after a space."""
    spaced = found.string[found.start() - 1 : found.start()] in (" ", "\t")
    return spaced and bool(_PLAIN_MARKER.fullmatch(found[0]))
