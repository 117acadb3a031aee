"""Finds the snippets of a text that could be evidence, in one pass over its lines.

The scanner knows only brackets, quotes and SSE's field names, and parses nothing. A bracketed value
may run over several lines, each of which may repeat a log's prefix or end with a remark.
"""

import re
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

from streamcheck.sources.pasted.log_lines import log_prefix
from streamcheck.wire.payloads import MAX_DEPTH, nested_too_deeply_error
from streamcheck.wire.sse import is_json

SnippetKind = Literal[
    "value",  # Text with balanced brackets, such as `{…}` or `Chunk(…)`.
    "string",  # A string or bytes literal, with its quotes.
    "unclosed",  # A value that is never closed, or a `data:` line that holds no value.
    "sse_field",  # An `event:`, `id:` or `retry:` field, or an SSE comment.
    "done",  # `[DONE]`.
    "omission",  # A line such as `...`, with which someone marked that lines were left out.
]

_FIRST_FIELDS = (
    "arguments|choices|content|delta|finish_reason|function|id|index|message|model|name|parts?"
    "|reasoning|reasoning_content|role|tool_calls|type"
)
"""Fields with no bracket before them are read as an object only if they start with one of these."""
_SNIPPET_START = re.compile(
    rf"""
    (?=^|[{{\["']|\b[A-Za-z])(?:                        # This only makes the search faster.
      (?P<data>\bdata:[ \t]*+)?(?:
        (?P<done>\[DONE\])
      | (?P<value>
          \{{(?=\s*+(?:["']|\w++:[ "'\[{{]|\.\.\.|…|$))  # {{"id"  {{'id'  {{ id:  or a last {{
        | \b[A-Z]\w*+(?:\[\w*+\])?\((?=\w++=|\s*+$)     # Chunk(id=  Chunk[T](id=  or a last Chunk(
        | \b[A-Z]\w*+\ \{{(?=\ \w++\ =\ )                # Java's Message {{ text =
        )
      | (?P<escaped_json>\{{\\"\w)                      # {{\"id\"
      )
    | (?P<fields>
        ^\s*+(?P<quote>["'])\w++(?P=quote)\s*+:          # a line that starts with "id":
      | (?<![\w\\])(?:"(?:{_FIRST_FIELDS})"|'(?:{_FIRST_FIELDS})')\s*+:
      | (?<![\w.-])(?:{_FIRST_FIELDS})=(?='|\[|None\ |\d++\ \w++=|[A-Z]\w*+\()   # pydantic's id='a'
      | (?<![\w.-])content="
      | ^\s*+(?:choices|delta|message|tool_calls):\ [\[{{]  # the inside of what Node prints
      )
    | (?P<string>
        \bb["']                                         # b'
      | (?<==)"                                         # the quote in msg="
      | ["'](?=data:|event:|\{{["'\\])                  # 'data:  'event:  or '{{"
      | ^\s*+["']                                       # a quote that starts the line
      )
    | (?P<sse_field>\b(?:event|id|retry):\ ?[\w.-]*+\s*+$ | ^:)   # event: ping  or a comment
    | (?P<other_data>\bdata:)                           # data: with anything else after it
    )""",
    re.VERBOSE,
)
# For each quote character, a string literal such as `"a \" b"`. Group 1 is its closing quote.
_STRING_BY_QUOTE = {q: re.compile(rf"{q}(?:[^{q}\\]++|\\.)*+({q})?") for q in "\"'"}
_UP_TO_UNESCAPED_QUOTE = re.compile(r'(?:[^"\\]++|\\.)*+')
# Skips ordinary text and complete strings, and captures what follows them: the `[` in `"a{": [1]`.
# That is a bracket, the quote of a string that is left open, the start of a remark such as
# `<-- wrong` or `// wrong`, or "" at the line's end. The apostrophe in a word opens no string.
_UP_TO_NEXT_BRACKET = re.compile(
    r"""(?:[^"'`{}\[\]()<#/←⬅👈]++|"(?:[^"\\]++|\\.)*+"|(?<=\w\w)'(?=\w)|'(?:[^'\\]++|\\.)*+'
         |`[^`]*+`|`|<(?![-=<]|!--)|(?<=[^\s,])[\#/]|/(?![/*])|/\*[^*]{0,200}+\*/)*+(.?)""",
    re.DOTALL | re.VERBOSE,
)
_COMMENT = re.compile(r"""("(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?)|/\*[^*]{0,200}+\*/""")
# A line that cannot continue a value: `data: …`, `> event: …` or a Markdown fence.
_EVENT_BOUNDARY = re.compile(r"[>\s]*+(data:|event:|```)")
# How a line starts if it has more of an object: with a field, a closing bracket or `...`.
_MORE_FIELDS = re.compile(r"""\s*+(?:(["']?\w++["']?)\s*+[:=]|[}\])]|\.\.\.|…)""")
_MORE_OF_VALUE = re.compile(r"""\s*+(?:["'`{}\[\]().…\d-]|\w++(?:[=(,]|: |$)|$)""")
# For example `...`, `[…]`, `<snip>`, `# truncated` or `(40 more chunks)`.
_OMISSION_MARK = re.compile(
    r"(?:data:)?[\s>#/(\[<]*+(\.\.\.|…|⋮|snip\b|truncated\b|\d+ (more )?(lines|chunks|events)\b)"
)
# A number in a log's prefix, with any padding before it, such as the `    95` of `cat -n`.
_PADDED_NUMBER = re.compile(r"\s*+\d++")
_MAX_PREFIX_LENGTH = 160
_RESTART_LENGTH = 6
"""A line starts another value if it repeats this many of the open value's first characters."""
_NARROWEST_TERMINAL = 30
"""A shorter line that ends inside a string was not wrapped: the string has a line break there."""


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

    lines: range
    prefix: str
    """The text before the value on its first line. A log repeats it on the following lines."""
    follows_data: bool = False
    bare_keys: set[str] | None = None
    """If the value is only fields, with no bracket before them, the keys that began its lines."""
    pieces: list[str] = field(default_factory=list)
    depth: int = 0
    prefix_pattern: re.Pattern[str] | None = None
    """Matches the prefix on later lines. It is built only if the value has a second line."""
    open_string: str = ""
    """If the previous line ended inside a string, that string's quote. A backslash follows it if
    the line ended in the middle of an escape."""
    line_length: int = 0
    """The length of the previous line."""

    def add_line(self, line: str, start: int, number: int) -> int | None:
        """Add `line[start:]`. Return the offset where the value closes, or None if it is open."""
        # Putting the quote in front lets the regex see the rest of a wrapped string as a string.
        text, shift, at = self.open_string + line, len(self.open_string), start
        if self.pieces:
            self.pieces.append(self._line_break(number))
        self.lines, self.line_length = range(self.lines.start, number + 1), len(line)
        while (found := _UP_TO_NEXT_BRACKET.match(text, at)) and found[1] and found[1] in "{[()]}":
            at = found.end()
            self.depth += 1 if found[1] in "{[(" else -1
            if self.depth > MAX_DEPTH:
                raise nested_too_deeply_error()
            if not self.depth:
                self.pieces.append(line[start : at - shift])
                return at - shift
        stop = found[1] if found else ""
        self.open_string = stop if stop in "\"'" else ""
        if self.open_string and _ends_inside_escape(text):
            self.open_string += "\\"
        remark = found.start(1) - shift if found and not self.open_string else len(line)
        omission = "..." if _OMISSION_MARK.match(line, remark) else ""
        self.pieces.append(line[start:remark] + omission)
        return None

    def _line_break(self, number: int) -> str:
        """A terminal may wrap anywhere, even inside a word, so most lines are simply joined."""
        if not self.open_string:
            return "\n" if self.pieces[-1][-1:] in ("'", " ") else ""
        was_wrapped = self.line_length >= _NARROWEST_TERMINAL or self.pieces[-1].endswith(" ")
        return "" if was_wrapped or self.open_string[1:] else "\n" * (number - self.lines[-1])

    def continuation(self, line: str) -> str | None:
        """Return the line without its prefix, or None if the line does not continue this value."""
        self.prefix_pattern = self.prefix_pattern or _prefix_pattern(self.prefix)
        prefix_end = prefix.end() if (prefix := self.prefix_pattern.match(line)) else 0
        while prefix_end and line[prefix_end - 1 : prefix_end + 1].isalpha() and line[prefix_end:]:
            prefix_end -= 1  # A word that only starts like the prefix is no part of it.
        # A line that the terminal wrapped has no prefix of its own.
        rest = line if self.open_string else line[prefix_end:]
        if _EVENT_BOUNDARY.match(rest) and not self._has_data_field(rest):
            return None
        if log_prefix(line) and (self.open_string or not _MORE_OF_VALUE.match(rest)):
            return None  # This is the log's next record.
        if self.bare_keys is not None and self.depth == 1 and not self.open_string:
            return rest if self._has_more_fields(rest, self.bare_keys) else None
        opening = self.pieces[0][:_RESTART_LENGTH]
        is_nested = len(opening) == 1 and self.pieces[-1].rstrip().endswith(("[", ",", ":"))
        return None if line.startswith(opening, prefix_end) and not is_nested else rest

    def _has_data_field(self, line: str) -> bool:
        """Node prints a field with the name `data` just as SSE starts an event, but indents it."""
        return line.startswith("  ") and "```" not in line and len(self.pieces[0].strip()) == 1

    def _has_more_fields(self, line: str, keys: set[str]) -> bool:
        """A key that comes again starts another object, as in the lines that grep picked."""
        found = _MORE_FIELDS.match(line)
        if not found or not found[1]:
            return bool(found)
        is_new = found[1] not in keys
        keys.add(found[1])
        return is_new and self.pieces[-1].rstrip().endswith((",", "...", "…"))

    def to_snippet(self) -> Snippet:
        text, missing_brackets = "".join(self.pieces), self.depth
        if "/*" in text:
            text = _COMMENT.sub(lambda found: found[1] or "..." * ("..." in found[0]), text)
        if self.bare_keys is not None:
            text = "{" + text
            if self.depth == 1 and not self.open_string:
                text, missing_brackets = text + "}", 0
        kind: SnippetKind = "unclosed" if missing_brackets else "value"
        return Snippet(kind, text, self.lines, self.follows_data)


def find_snippets(lines: Iterable[str]) -> Iterator[Snippet]:
    """Yield the snippets in order. Raises StreamcheckError if a value is nested too deeply."""
    open_value: _OpenValue | None = None
    for number, line in enumerate(lines):
        if not line:
            continue
        scan_from: int | None = 0  # None if all of the line belongs to the open value.
        if open_value and (rest := open_value.continuation(line)) is not None:
            line, scan_from = rest, open_value.add_line(rest, 0, number)
        if scan_from is not None:
            if open_value:
                yield open_value.to_snippet()
            open_value = yield from _scan_line(line, scan_from, number)
    if open_value:
        yield open_value.to_snippet()


def _scan_line(line: str, at: int, number: int) -> Generator[Snippet, None, _OpenValue | None]:
    """Yield the snippets in `line[at:]`, and return the value that the line leaves open, if any."""
    this_line = range(number, number + 1)
    if at == 0 and _OMISSION_MARK.match(line):
        yield Snippet("omission", "", this_line)
    unclosed_quotes, is_first = "", True
    while found := _SNIPPET_START.search(line, at):
        group, at = found.lastgroup, found.end()
        if group in ("value", "fields"):
            start = found.start(group) + len(found[group]) - len(found[group].lstrip())
            if is_first and group == "value" and _is_shallow_json(rest := line[start:]):
                yield Snippet("value", rest.rstrip(), this_line, bool(found["data"]))
                break
            is_first, prefix = False, line[: min(start, _MAX_PREFIX_LENGTH)]
            value = _OpenValue(this_line, prefix, follows_data=bool(found["data"]))
            if group == "fields":
                first_field = _MORE_FIELDS.match(line, start)
                value.bare_keys, value.depth = {first_field[1]} if first_field else set(), 1
            if (end := value.add_line(line, start, number)) is None:
                return value
            yield value.to_snippet()
            at = end
        elif group == "escaped_json":  # This is the inside of a string that began further back.
            body = _UP_TO_UNESCAPED_QUOTE.match(line, found.start())
            at = body.end() if body else at
            yield Snippet("string", f'"{line[found.start() : at]}"', this_line)
        elif group == "string":
            quote = line[at - 1]
            literal = (
                None if quote in unclosed_quotes else _STRING_BY_QUOTE[quote].match(line, at - 1)
            )
            if literal and literal[1]:
                bytes_prefix = found[0].lstrip()[:-1]  # "b" or nothing.
                yield Snippet("string", bytes_prefix + literal[0], this_line)
                at = literal.end()
            else:
                unclosed_quotes += quote * bool(literal)  # The line is searched for its end once.
        elif group == "done":
            yield Snippet("done", "", this_line)
        elif group == "sse_field":
            yield Snippet("sse_field", found[0], this_line)
        # Prose can contain "data:" too, so `other_data` counts only at the start of a line.
        elif found.start() <= _MAX_PREFIX_LENGTH and not line[: found.start()].strip("> \t"):
            if not _OMISSION_MARK.match(line, at):
                yield Snippet("unclosed", line[at:].strip(), this_line, follows_data=True)
            break
    return None


def _is_shallow_json(text: str) -> bool:
    """Most values are JSON that fills the rest of its line, which is quick to confirm."""
    is_shallow = text.startswith('{"') and text.count("{") + text.count("[") <= MAX_DEPTH
    return is_shallow and is_json(text.encode(errors="replace"))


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
