"""Finds the snippets of a text that could be events, in one pass over its lines.

The scanner knows only brackets, quotes and SSE's field names, and parses nothing. A bracketed value
may run over several lines, each of which may repeat a log's prefix.
"""

import re
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

from streamcheck.sources.pasted.reprs import pydantic_str_as_repr
from streamcheck.wire.payloads import MAX_DEPTH, nested_too_deeply_error

SnippetKind = Literal[
    "value",  # Text with balanced brackets, such as `{…}` or `Chunk(…)`.
    "string",  # A string or bytes literal, with its quotes.
    "malformed",  # A value that is never closed, or a `data:` line that holds no value.
    "sse_field",  # An `event:`, `id:` or `retry:` field, or an SSE comment.
    "done",  # `[DONE]`.
    "omission",  # A line such as `...`, with which someone marked that lines were left out.
]

_SNIPPET_START = re.compile(
    r"""
      (?P<data>\bdata:\ ?)?(?:
        (?P<done>\[DONE\])
      | (?P<value>
          \{(?=\s*+(?:["']|\w++:\ |$))                  # {"id"  {'id'  Node's { id:  or a last {
        | \b[A-Z]\w*+(?:\[\w*+\])?\((?=\w++=|$)         # Chunk(id=  Chunk[T](id=  or a last Chunk(
        )
      )
    | (?P<string>
        \bb["']                                         # b'
      | (?<==)"                                         # the quote in msg="
      | ["'](?=data:|event:|\{["'\\])                   # 'data:  'event:  or '{"
      | ^\s*+["']                                       # a quote that starts the line
      )
    | (?P<pydantic_str>\bmodel=(?='[^']*+'\ created_at=))   # Ollama's model='m' created_at=
    | (?P<sse_field>\b(?:event|id|retry):\ ?[\w.-]*+\s*+$ | ^:)   # event: ping  or a comment
    | (?P<other_data>\bdata:)                           # data: with anything else after it
    """,
    re.VERBOSE,
)
# For each quote character, a complete string literal such as `"a \" b"`.
_STRING_BY_QUOTE = {q: re.compile(rf"{q}(?:[^{q}\\]++|\\.)*+{q}") for q in "\"'"}
# Skips ordinary text and complete strings, and captures the character after them: the `[` in
# `"a{": [1]`. That is a bracket, the quote of a string that is left open, or "" at the line's end.
_UP_TO_NEXT_BRACKET = re.compile(
    r"""(?:[^"'{}\[\]()]++|"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+')*+(.?)""", re.DOTALL
)
# A line that cannot continue a value: `data: …`, `> event: …`, a Markdown fence or a blank line.
_EVENT_BOUNDARY = re.compile(r"[>\s]*+(data:|event:|```|$)")
# For example `...`, `[…]`, `<snip>`, `# truncated` or `(40 more chunks)`.
_OMISSION_MARK = re.compile(
    r"[\s>#/(\[<]*+(\.\.\.|…|snip\b|truncated\b|\d+ (more )?(lines|chunks|events)\b)"
)
# A number in a log's prefix, with any padding before it, such as the `    95` of `cat -n`.
_PADDED_NUMBER = re.compile(r"\s*+\d++")
_MAX_PREFIX_LENGTH = 160
_RESTART_LENGTH = 6
"""A line starts another value if it repeats this many of the open value's first characters."""


class Snippet(NamedTuple):
    kind: SnippetKind
    text: str
    lines: range
    """The numbers of the lines that the snippet is on, from 0."""
    follows_data: bool = False
    """Whether the snippet comes straight after `data:`."""


@dataclass
class _OpenValue:
    """A value whose closing bracket has not been reached yet."""

    first_line: int
    prefix: str
    """The text before the value on its first line. A log repeats it on the following lines."""
    follows_data: bool
    pieces: list[str] = field(default_factory=list)
    depth: int = 0
    prefix_pattern: re.Pattern[str] | None = None
    """Matches the prefix on later lines. It is built only if the value has a second line."""
    open_string: str = ""
    """If a terminal wrapped the previous line inside a string, that string's quote. A backslash
    follows it if the line ended in the middle of an escape."""

    def add_line(self, line: str, start: int) -> int | None:
        """Add `line[start:]`. Return the offset where the value closes, or None if it is open."""
        # Putting the quote in front lets the regex see the rest of a wrapped string as a string.
        text, shift, at = self.open_string + line, len(self.open_string), start
        if self.pieces and not self.open_string:
            # A terminal may wrap inside a word or a number, so lines are joined with no break,
            # except after a single quote or a space, where no word can have been split.
            self.pieces.append("\n" if self.pieces[-1][-1:] in ("'", " ") else "")
        while (found := _UP_TO_NEXT_BRACKET.match(text, at)) and found[1] and found[1] not in "\"'":
            at = found.end()
            self.depth += 1 if found[1] in "{[(" else -1
            if self.depth > MAX_DEPTH:
                raise nested_too_deeply_error()
            if not self.depth:
                self.pieces.append(line[start : at - shift])
                return at - shift
        self.open_string = found[1] if found else ""
        if self.open_string and _ends_inside_escape(text):
            self.open_string += "\\"
        self.pieces.append(line[start:])
        return None

    def continuation(self, line: str) -> str | None:
        """Return the line without its prefix, or None if the line does not continue this value."""
        self.prefix_pattern = self.prefix_pattern or _prefix_pattern(self.prefix)
        prefix_end = prefix.end() if (prefix := self.prefix_pattern.match(line)) else 0
        # A line that the terminal wrapped has no prefix of its own.
        rest = line if self.open_string else line[prefix_end:]
        starts_another_value = line.startswith(self.pieces[0][:_RESTART_LENGTH], prefix_end)
        return None if starts_another_value or _EVENT_BOUNDARY.match(rest) else rest

    def to_snippet(self, kind: SnippetKind, end_line: int) -> Snippet:
        lines = range(self.first_line, end_line)
        return Snippet(kind, "".join(self.pieces), lines, self.follows_data)


def find_snippets(lines: Iterable[str]) -> Iterator[Snippet]:
    """Yield the snippets in order. Raises StreamcheckError if a value is nested too deeply."""
    open_value: _OpenValue | None = None
    number = 0
    for number, line in enumerate(lines):
        scan_from: int | None = 0  # None if all of the line belongs to the open value.
        if open_value and (rest := open_value.continuation(line)) is not None:
            line, scan_from = rest, open_value.add_line(rest, 0)
            if scan_from is not None:
                yield open_value.to_snippet("value", number + 1)
        elif open_value:
            yield open_value.to_snippet("malformed", number)
        if scan_from is not None:
            open_value = yield from _scan_line(line, scan_from, number)
    if open_value:
        yield open_value.to_snippet("malformed", number + 1)


def _scan_line(line: str, at: int, number: int) -> Generator[Snippet, None, _OpenValue | None]:
    """Yield the snippets in `line[at:]`, and return the value that the line leaves open, if any."""
    this_line = range(number, number + 1)
    if at == 0 and _OMISSION_MARK.match(line):
        yield Snippet("omission", "", this_line)
    while found := _SNIPPET_START.search(line, at):
        group, at = found.lastgroup, found.end()
        if group == "value":
            start = found.start("value")
            prefix = line[: min(start, _MAX_PREFIX_LENGTH)]
            value = _OpenValue(number, prefix, follows_data=bool(found["data"]))
            if (end := value.add_line(line, start)) is None:
                return value
            yield value.to_snippet("value", number + 1)
            at = end
        elif group == "string":
            quote = line[at - 1]
            if not (literal := _STRING_BY_QUOTE[quote].match(line, at - 1)):
                continue
            bytes_prefix = found[0].lstrip()[:-1]  # "b" or nothing.
            yield Snippet("string", bytes_prefix + literal[0], this_line)
            at = literal.end()
        elif group == "done":
            yield Snippet("done", "", this_line)
        elif group == "pydantic_str":
            yield Snippet("value", pydantic_str_as_repr(line[found.start() :].rstrip()), this_line)
            break
        elif group == "sse_field":
            yield Snippet("sse_field", found[0], this_line)
        # Prose can contain "data:" too, so `other_data` counts only at the start of a line.
        elif found.start() <= _MAX_PREFIX_LENGTH and not line[: found.start()].strip("> \t"):
            yield Snippet("malformed", line[at:].strip(), this_line, follows_data=True)
            break
    return None


def _ends_inside_escape(text: str) -> bool:
    trailing_backslashes = len(text) - len(text.rstrip("\\"))
    return trailing_backslashes % 2 == 1


def _prefix_pattern(prefix: str) -> re.Pattern[str]:
    """Return a pattern for as much of a line's start as agrees with this prefix.

    Any number matches any other, since timestamps and counters change. So the pattern for
    `10:15:09 DEBUG got ` matches the `10:15:10 DEBUG ` in `10:15:10 DEBUG   "id": 1`.
    """
    return _compile_prefix(_PADDED_NUMBER.sub("0", prefix))


@lru_cache(maxsize=64)
def _compile_prefix(prefix: str) -> re.Pattern[str]:
    """Nest an optional group for each character, so that `ab` becomes `(?:a(?:b)?)?`."""
    atoms = [_PADDED_NUMBER.pattern if char == "0" else re.escape(char) for char in prefix]
    return re.compile("".join(f"(?:{atom}" for atom in atoms) + ")?" * len(atoms))
