"""Finds the error messages that quote the model's output, and makes error events of them."""

import re
from collections.abc import Iterator

from streamcheck.detect.quotations import find_quotation, start_of_quoting_error
from streamcheck.sources.pasted.collecting import Piece
from streamcheck.sources.pasted.log_lines import record_from
from streamcheck.sources.pasted.values import to_json, unescape
from streamcheck.sources.refusals import without_api_keys

_HINT = re.compile(
    r"(?i)pars|valid|unexpected tok|failed_gen|arguments:|json|decod|extract|malformed"
)
"""Few lines have one of these words, and only they are searched with the slower patterns."""
# A string literal, with its text in group 2 and its closing quote in group 3.
_STRING = re.compile(r"""(?<!\w)b?(["'])((?:(?!\1)[^\\]|\\.)*+)(\1)?""")
_STRING_AFTER_KEY = re.compile(r"""(failed_generation)\\?["']?:\s*+(?=["'])""")
_LINES_OF_PHRASE = 3
"""A terminal may have wrapped the words that start a message over this many lines."""
_LONGEST_KEY = len("error_message=")
"""The key of the string that holds a message can look like the start of that message."""
_MAX_STRING_NESTING = 4


def find_quoting_errors(lines: list[str]) -> Iterator[Piece]:
    starts = [
        (number, start)
        for number, line in enumerate(lines)
        if _HINT.search(line)
        and (start := start_of_quoting_error(_with_next_lines(lines, number))) is not None
        and start < len(line)
    ]
    stops = [*(number for number, _ in starts[1:]), len(lines)]
    for (number, start), stop in zip(starts, stops, strict=False):
        message, span = _inside_string(lines[number], start), range(number, number + 1)
        if message is None:
            record, span = record_from(lines, number, stop)
            message = record[start:].rstrip()
            if record[start - 1 : start] == "`":  # Prose goes on after the code span.
                message = message.partition("`")[0]
        if key := _STRING_AFTER_KEY.match(message):
            literal = _STRING.match(message, key.end())
            message = f"{key[1]}: {unescape(literal[2]) if literal else ''}"
        if quotation := find_quotation(message):
            message = without_api_keys(_without_later_paragraphs(message, quotation.text))
            yield Piece("error", span, data=to_json({"error": {"message": message}}))


def _without_later_paragraphs(message: str, quoted: str) -> str:
    """With no fence or log prefix to end it, a message runs on into the reporter's own words."""
    start = message.find(quoted)
    end = message.find("\n\n", start + len(quoted)) if start >= 0 else -1
    return message[:end] if end >= 0 else message


def _with_next_lines(lines: list[str], number: int) -> str:
    following = (line[:200] for line in lines[number + 1 : number + _LINES_OF_PHRASE])
    return "\n".join([lines[number], *following])


def _inside_string(line: str, start: int) -> str | None:
    """If the message at `start` is inside string literals, return it without their escapes."""
    message = None
    for _ in range(_MAX_STRING_NESTING):
        strings = (found for found in _STRING.finditer(line) if found.end() > start + _LONGEST_KEY)
        around = next(strings, None)
        if not around or around.start() > start + _LONGEST_KEY:
            break
        inner = unescape(around[2])
        if (inner_start := start_of_quoting_error(inner)) is None:
            break
        if not around[3] and "\\n" not in around[2]:  # The string goes on in the next line.
            break
        line, start, message = inner, inner_start, inner[inner_start:]
    if message is None and "\\n" in line and 'events="[{raw:' in line:
        return unescape(line[start:])
    return message
