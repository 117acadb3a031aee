"""Finds Markdown code in a reply. A marker there is being talked about, and is not markup.

`CodeTracker` works on text that is still arriving. The functions need all the text, and also know
a few other ways in which a model mentions a marker.
"""

import re
from collections.abc import Iterator

_FENCE_LENGTH = 3
_WORD_LIKE_MARKER = re.compile(r"[<\[]/?\w{1,4}[>\]]")
_INDENTED_BLOCK_TO_MARKUP = re.compile(r"(?:\n(?: {4}|\t).*)*\n(?: {4}|\t)[ \t]*[<\[].*")
"""Indented lines, the last of which starts with `<` or `[`."""
_MAX_BLOCK_LENGTH = 1000
_RUNS = re.compile(r"`+|~+|\n|[^`~\n]+")


class CodeTracker:
    """Tracks whether the text fed so far ends inside a code span or a fenced block.

    The answer does not depend on how the text was divided, even inside a run of backticks.
    """

    def __init__(self) -> None:
        self._delimiter = ""
        """The backticks or tildes that opened the code, leaving `_trailing_run` aside."""
        self._trailing_run = ""
        """The backticks or tildes at the very end of the text. More of them may follow."""

    def feed(self, text: str) -> None:
        if not (self._delimiter or self._trailing_run or "`" in text or "~" in text):
            return
        for run in _RUNS.findall(text):
            if run[0] != self._trailing_run[:1]:
                self._delimiter, self._trailing_run = self.open_delimiter, ""
            if run[0] in "`~":
                self._trailing_run += run
            elif run == "\n" and len(self._delimiter) < _FENCE_LENGTH:  # A span ends with its line.
                self._delimiter = ""

    @property
    def open_delimiter(self) -> str:
        """The backticks or tildes that opened the code which the text ends in, or else ""."""
        run, delimiter = self._trailing_run, self._delimiter
        if not delimiter:
            return run if run.startswith(("`", "~" * _FENCE_LENGTH)) else ""
        closes = run == delimiter or (len(delimiter) >= _FENCE_LENGTH and run.startswith(delimiter))
        return "" if closes else delimiter

    @property
    def in_code(self) -> bool:
        return bool(self.open_delimiter)

    @property
    def span_just_opened(self) -> bool:
        """The last character is a backtick that opens a code span."""
        return not self._delimiter and self._trailing_run in ("`", "``")

    def find_end(self, text: str, start: int) -> tuple[bool, int]:
        """Return whether a delimiter in `text[start:]` closes the open code, and where it ends."""
        or_line_end = "|\n" if len(self.open_delimiter) < _FENCE_LENGTH else ""
        found = re.compile(re.escape(self.open_delimiter) + or_line_end).search(text, start)
        return (found[0] != "\n", found.start()) if found else (False, len(text))


def matches_outside_code(
    pattern: re.Pattern[str], text: str, *, truncated: bool = False
) -> Iterator[re.Match[str]]:
    """Yield the pattern's matches, except for those that are in code or are used as a word.

    Code that is never closed does not count as code, unless the text is `truncated`.
    """
    tracker, at = CodeTracker(), 0
    is_closed, code_end = False, -1  # These are kept so that each end is searched for only once.
    for found in pattern.finditer(text):
        tracker.feed(text[at : found.start()])
        at = found.start()
        if tracker.in_code and code_end <= at:
            is_closed, code_end = tracker.find_end(text, at)
        in_code = (tracker.in_code and (truncated or is_closed)) or text.endswith("<code>", 0, at)
        if not (in_code or is_used_as_word(found) or is_in_indented_code(found)):
            yield found


def is_in_indented_code(found: re.Match[str]) -> bool:
    """Return whether the match is in an indented code block, on a line that starts with markup."""
    text, at = found.string, found.start()
    earliest = max(at - _MAX_BLOCK_LENGTH, 0)
    line_start, blank_line = text.rfind("\n", earliest, at), text.rfind("\n\n", earliest, at)
    return (
        blank_line >= 0
        and text.startswith(("\n    ", "\n\t"), line_start)
        and bool(_INDENTED_BLOCK_TO_MARKUP.fullmatch(text, blank_line + 1, at + 1))
    )


def is_used_as_word(found: re.Match[str]) -> bool:
    """A short marker without a `|`, such as `[ARGS]` or `<eos>`, is plain text after a space."""
    follows_space = found.string[found.start() - 1 : found.start()] in (" ", "\t")
    return follows_space and bool(_WORD_LIKE_MARKER.fullmatch(found[0]))
