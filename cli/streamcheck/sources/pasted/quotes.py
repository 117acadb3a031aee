"""Restores JSON's quotes and spaces, where a forum or a web page has changed them.

A model may write such quotes too, and that is a fault to report. So nothing is changed unless a
field that only an API has is quoted in that way, and then only on lines whose first key is.
"""

import html
import re

_API_FIELD = re.compile(
    r"(?:[“‘]|&quot;)(?:choices|delta|role|finish_reason|tool_calls)(?:[”’]|&quot;) ?:"
)
_FIRST_KEY = re.compile(r"""[^"'“‘&]*+(“|‘|&quot;)\w++(?:[”’]|&quot;) ?:""")
# An apostrophe between two letters is a part of the text.
_CURLED = {"“": re.compile("[“”]"), "‘": re.compile(r"‘|(?<!\w)’|’(?!\w)")}
_STRAIGHT = {"“": '"', "‘": "'"}


def with_plain_quotes(lines: list[str]) -> list[str]:
    suspects = (line for line in lines if not line.isascii() or "&quot;" in line)
    if not any(_FIRST_KEY.match(line) and _API_FIELD.search(line) for line in suspects):
        return lines
    return list(map(_restored, lines))


def with_plain_spaces(lines: list[str]) -> list[str]:
    """A web page may make every space of a line a non-breaking one, even those after a comma."""
    return [
        line.replace("\xa0", " ") if ",\xa0" in line and " " not in line.strip(" ") else line
        for line in lines
    ]


def _restored(line: str) -> str:
    if not (key := _FIRST_KEY.match(line)):
        return line
    quote = key[1]
    return _CURLED[quote].sub(_STRAIGHT[quote], line) if quote in _CURLED else html.unescape(line)
