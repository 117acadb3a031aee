"""Finds the model's output in an error message that quotes it.

A server or a client that cannot parse a reply often says what it was given. That text is then the
only evidence that a user has, and it can show whether the model or the parser is at fault.
"""

import json
import re
from functools import cache
from typing import Literal, NamedTuple

QuotationKind = Literal[
    "arguments",  # Those of one tool call.
    "output",  # The model's output with its markup, or the end of that.
    "call",  # One call in the model's own syntax, without the markers around it.
    "answer",  # Content that had to be JSON.
    "bad arguments",  # Only the place at which a call's arguments stopped being JSON.
    "bad header",  # Only what was left over in the header of one of gpt-oss's messages.
]


class Quotation(NamedTuple):
    kind: QuotationKind
    text: str


class _KnownError(NamedTuple):
    """In these patterns a space stands for any whitespace, as a terminal may wrap a message."""

    kind: QuotationKind
    before: str
    """Matches the message up to the quotation."""
    after: str = r"\Z"
    """Matches what ends the quotation. Without it, the quotation runs to the message's end."""


_FAILURE = r"(?:fail\w{0,3}|error|unable|could not|cannot|invalid|malformed)\b"
_OPENING = r"""[:=][ \t]*+['"`]?"""
_MARKUP = r"<[|｜]|</?[\w:]{0,20}(?:tool|think|function|param|invoke|arg_)|\[TOOL_CALLS\]"
_NOT_AN_API_OBJECT = r"""\{(?!\s*+\\?["']?(?:error|message|code|detail|type|id|object|choices)\b)"""
_BLANK_LINE = r"\n[ \t]*+\n"
_KNOWN_ERRORS = (
    # Ollama, and its trace log
    _KnownError("arguments", r"error parsing tool call: raw='", r"', err="),
    _KnownError("output", r'events parsed"? events="?\[\{raw:', r'\}\]"? state='),
    _KnownError(
        "call", r'(?:msg="\S{1,30} )?tool call parsing failed"? error=[^\n]{0,400}? content='
    ),
    # llama.cpp
    _KnownError("output", r"Failed to parse input at pos \d+:|unparsed [\w-]{1,30} output:"),
    _KnownError("output", r"Invalid diff: '(?:(?!Invalid.diff).)*?' not found at start of '"),
    _KnownError(
        "bad arguments", r"Failed to parse (?:tool call )?arguments.{0,300}?last read: '", r"'[;\n]"
    ),
    # SGLang, and vLLM with gpt-oss
    _KnownError("arguments", r"Failed to parse JSON part:", r", JSON parse error"),
    _KnownError("bad header", r"unexpected tokens remaining in message header:", r"\n"),
    # LM Studio and Groq
    _KnownError("output", r"Failed to parse tool call:[^\n]{0,300} Model Output:"),
    _KnownError("output", r"""failed_generation\\?["']?:"""),
    # Vercel's AI SDK, OpenAI's Agents SDK and LiteLLM
    _KnownError(
        "arguments",
        r"Invalid (?:input|arguments) for tool \S{1,200}: JSON parsing failed: Text:",
        r"\.\s{0,9}Error message:|\.\Z",
    ),
    _KnownError("arguments", r"Invalid JSON input for tool \S{1,200}:", _BLANK_LINE),
    _KnownError(
        "arguments", r"Failed to parse tool call arguments.{0,300}?\. Arguments:", _BLANK_LINE
    ),
    # OpenHands
    _KnownError("arguments", r"Error validating args(?=.{0,9}\{)", r"for tool '"),
    # LangChain
    _KnownError(
        "arguments", r"Function \S{1,200} arguments:(?=.{0,9}[{\[<])", r"are not valid JSON"
    ),
    _KnownError("output", r"Could not parse LLM output: `", r"`\s{0,9}For troubleshooting"),
    _KnownError("answer", r"Invalid json output:", r"For troubleshooting"),
    # pydantic, which prints a string's repr and leaves out the middle of a long one
    _KnownError(
        "answer", r"type=json_invalid, input_value=['\"]", r"['\"], input_type=|(?<=\.\.\.)"
    ),
    # Any other: a complaint about parsing, and then markup or the arguments of a call.
    _KnownError(
        "output",
        rf"(?i:{_FAILURE}[^\n{{<]{{0,60}}?(?:pars|decod|extract|json)[^\n{{<]{{0,120}}?){_OPENING}"
        rf"(?={_MARKUP})",
    ),
    _KnownError(
        "arguments",
        rf"(?i:{_FAILURE}(?=[^\n{{]{{0,200}}?(?:pars|decod|json))[^\n{{]{{0,60}}?(?:tool|function)"
        rf"[^\n{{]{{0,160}}?){_OPENING}(?={_NOT_AN_API_OBJECT})",
        r"\n",
    ),
)
_QUOTED = re.compile(r'"((?:[^"\\]++|\\.)*+)(")?')
_START_OF_CALL = re.compile(
    r"""\[?\s*+\{\s*+["']name["']\s*+:\s*+["'][^"']++["'],\s*+["'](?:arguments|parameters)["']"""
)


def start_of_quoting_error(text: str) -> int | None:
    """Return where a message that quotes the model's output starts, if the text has one."""
    matches = (before.search(text) for _, before, _ in _compiled())
    return next((match.start() for match in matches if match), None)


def find_quotation(message: str) -> Quotation | None:
    for kind, before, after in _compiled():
        if not (opening := before.search(message)):
            continue
        rest = message[opening.end() :].lstrip()
        end = after.search(rest)
        text = rest[: end.start() if end else None].strip()
        if opening[0][-1] in "'\"`" and not (end and end[0]):
            text = text.removesuffix(opening[0][-1])
        if kind == "call":
            text = _logfmt_value(rest)
        if opening[0].startswith("type=json_invalid"):
            text = text.replace("\\n", "\n").replace("\\'", "'").replace("\\\\", "\\")
        if text:
            is_whole_call = kind == "arguments" and _START_OF_CALL.match(text)
            return Quotation("output" if is_whole_call else kind, text)
    return None


def _logfmt_value(text: str) -> str:
    """Return the value that the text starts with. One that is truncated ends with `…`."""
    line = text.partition("\n")[0]
    if not (quoted := _QUOTED.match(line)):
        return line.partition(" ")[0]
    try:
        return str(json.loads(f'"{quoted[1]}"', strict=False)) + ("" if quoted[2] else "…")
    except ValueError:  # Go has escapes that JSON lacks.
        return quoted[1]


@cache
def _compiled() -> list[tuple[QuotationKind, re.Pattern[str], re.Pattern[str]]]:
    """Few inputs have an error, so the patterns are compiled only when one does."""
    return [(kind, _compile(before), _compile(after)) for kind, before, after in _KNOWN_ERRORS]


def _compile(pattern: str) -> re.Pattern[str]:
    set_or_space = re.compile(r"(\\\[|\[(?:[^\]\\]|\\.)*\])| ")
    return re.compile(set_or_space.sub(lambda f: f[1] or r"(?:\s|\\n){1,9}", pattern), re.DOTALL)
