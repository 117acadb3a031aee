"""Finds the lines that look like evidence, among those that no stage has understood.

The verdict names them, so that it never says "no faults found" of a text that was read only in
part. Prose that merely mentions a field or a marker must not count, or every verdict would.
"""

import re
from collections.abc import Iterator, Sequence

from streamcheck.sources.pasted.log_lines import is_fence
from streamcheck.sources.pasted.plain_output import has_bare_markup, markup_in
from streamcheck.sources.refusals import PARSER_ERROR
from streamcheck_parsers.family_table import FamilyTable

# A field of a chunk or a reply with the start of its value, a printed object of a client, or a
# line of one of the known logs.
_LOOKS_LIKE_EVIDENCE = re.compile(
    r"""\b(?:choices|delta|tool_?[cC]alls|finish_?[rR]eason|reasoning_content|arguments|partial_json)
        (?:\\*+["'”]\s*+:\s*+|=|:\ )(?:[\[{]|\\*+["'“]|[A-Z]\w++\()
      | (?:Delta|Chunk|ToolCall)\w{0,30}+\(\w++=(?:["'\d\[]|None\b)
      | ^[>\s]*+data:\ ?[{\["'] | Generated\ response\ \S++\ \(""",
    re.VERBOSE,
)
_PARSER_ERROR = re.compile(PARSER_ERROR)
# A key in any notation: `Content:`, `["content"]=>` or `""content"":`.
_KEY = r"""(?i)(?<![\w-])(?:{})[\\"'”’\]]{{0,4}} ?[:=]"""
_CONTENT_KEY = re.compile(_KEY.format("content"))
_OTHER_KEY_OF_REPLY = re.compile(
    _KEY.format("choices|delta|role|finish_?reason|reasoning(?:_?content)?|thinking|tool_?calls")
)
_LINES_AROUND_CONTENT = 3
_SHORT_CODE_SPAN = re.compile(r"`[^`]{1,40}+`")
"""Prose mentions a field in this way."""
_DIGIT = re.compile(r"\d")
_SHORTEST_TRUNCATED_LINE = 8


def find_unread_lines(
    lines: Sequence[str],
    left: Sequence[str],
    families: FamilyTable,
    *,
    is_server_log: bool = False,
    has_own_objects: bool = False,
) -> Iterator[int]:
    """Yield line numbers, from 0. `left` is `lines` with those that were understood emptied.

    A server's log has markup in its chat template and its grammars, and that is no evidence. With
    `has_own_objects`, as in llama.cpp's log, it also prints what it later sends after `data:`.
    """
    last_read = ""
    for number, line in enumerate(left):
        if not line:
            last_read = lines[number] or last_read
            continue
        shown = _SHORT_CODE_SPAN.sub("", line)
        has_field = (not has_own_objects or "data:" in line) and _LOOKS_LIKE_EVIDENCE.search(shown)
        has_markup = not is_server_log and (
            has_bare_markup(line, families) or _has_markup_in_content(line, families)
        )
        if has_field or has_markup or _PARSER_ERROR.search(shown) or _is_start_of(line, last_read):
            yield number
        last_read = ""


def has_markup_in_unread_reply(lines: Sequence[str], families: FamilyTable) -> bool:
    """Such markup has leaked from a parser, so it must not pass as a model's well-formed output."""
    for number, line in enumerate(lines):
        if _has_markup_in_content(line, families):
            first = max(number - _LINES_AROUND_CONTENT, 0)
            around = lines[first : number + _LINES_AROUND_CONTENT + 1]
            if any(map(_OTHER_KEY_OF_REPLY.search, around)):
                return True
    return False


def _has_markup_in_content(line: str, families: FamilyTable) -> bool:
    key = _CONTENT_KEY.search(line)
    marker = next(markup_in(line, families), None) if key else None
    return bool(key and marker and key.end() <= marker.start())


def _is_start_of(line: str, previous: str) -> bool:
    """A paste may stop inside a line, too early for any field to show what that line was."""
    line = line.rstrip()
    if len(line) < _SHORTEST_TRUNCATED_LINE or is_fence(line):
        return False
    return _DIGIT.sub("0", line) == _DIGIT.sub("0", previous[: len(line)])
