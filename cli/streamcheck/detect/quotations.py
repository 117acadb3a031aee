"""Finds the model's output in an error message that quotes it.

A server or a client that cannot parse a tool call often says what it was given. That text is then
the only evidence that a user has, and it can show whether the model or the parser is at fault.
"""

import re
from functools import cache
from typing import NamedTuple

_QUOTED = r"(?P<text>.+)"
_FIRST_PARAGRAPH = r"(?P<text>.+?)(?:\n\s*\n|\Z)"
# Each entry is how a message starts, and then the rest, in which the group `text` is the quotation.
# A space stands for any whitespace, since a terminal may have wrapped the message.
_ARGUMENT_ERRORS = {
    # Ollama
    r"error parsing tool call: raw='": r"(?P<text>.*?)(?:', err=|\Z)",
    # Vercel's AI SDK
    r"Invalid (?:input|arguments) for tool \S{1,200}: JSON parsing failed: Text:": (
        r"(?P<text>.*?)(?:\.\s{0,9}Error message:|\.?\Z)"
    ),
    # LangChain
    r"Function \S{1,200} arguments:(?=.{0,9}[{\[<])": r"(?P<text>.*?)(?:are not valid JSON|\Z)",
    # OpenAI's Agents SDK
    r"Invalid JSON input for tool \S{1,200}:": _FIRST_PARAGRAPH,
    # LiteLLM
    r"Failed to parse tool call arguments[^\n]{0,300}?\. Arguments:": _FIRST_PARAGRAPH,
}
_OUTPUT_ERRORS = {
    # llama.cpp
    r"Failed to parse input at pos \d+:": _QUOTED,
    r"unparsed [\w-]{1,30} output:": _QUOTED,
    r"Invalid diff: '": r".*?' not found at start of '(?P<text>.*?)'?\Z",
    # Ollama's trace log
    r'events parsed"? events="?\[\{raw:': r"(?P<text>.*?)(?:\}\]\"? state=|\Z)",
    # LM Studio
    r"Failed to parse tool call:[^\n]{0,300} Model Output:": _QUOTED,
    # Groq
    r"""failed_generation\\?["']?:""": _QUOTED,
    # LangChain
    r"Could not parse LLM output: `": r"(?P<text>.*?)(?:`\s*+(?:For troubleshooting|\Z)|\Z)",
    # vLLM, SGLang and many others: a complaint about parsing, and then markup or a call's JSON.
    r"(?i:(?:fail\w{0,3}|error|unable|could not|cannot|invalid|malformed)\b[^\n{<]{0,60}?"
    r"(?:pars|decod|extract|json)[^\n{<]{0,120}?)[:=][ \t]*+['\"`]?"
    r"(?=<[|｜]|</?(?:[\w:]{0,20}(?:tool|think|function|param|invoke|arg_))"
    r"|\[TOOL_CALLS\])": _QUOTED,
}
_OTHER_ARGUMENT_ERROR = (
    r"(?i:(?:fail\w{0,3}|error|unable|could not|cannot|invalid|malformed)\b[^\n{]{0,60}?"
    r"(?:tool|function)[^\n{]{0,40}?(?:arg|input|json|call)[^\n{]{0,160}?)[:=][ \t]*+['\"`]?"
    r"""(?=\{(?!\s*+\\?["']?(?:error|message|code|detail|type|id|object|choices)\b))"""
)
_SAYS_PARSING = re.compile(r"pars|decod|json|malformed", re.IGNORECASE)
_TOOL_NAME = re.compile(r"(?:for\s+tool|Function)\s+['\"]?([\w.-]+)")
_ERRORS = [*_ARGUMENT_ERRORS.items(), *_OUTPUT_ERRORS.items()]
_ERRORS.append((_OTHER_ARGUMENT_ERROR, r"(?P<text>[^\n]+)"))
_START_OF_CALL = re.compile(
    r"""\[?\s*\{\s*["'](?:name|type)["']\s*:.{0,300}?["'](arguments|parameters)["']""", re.DOTALL
)


class Quotation(NamedTuple):
    text: str
    is_arguments: bool
    """It is the arguments of one call. Otherwise it is the model's output, or the end of that."""
    tool_name: str | None = None


def _compile(pattern: str) -> re.Pattern[str]:
    spaces_outside_sets = re.compile(r"(\[(?:[^\]\\]|\\.)*\])| ")
    return re.compile(
        spaces_outside_sets.sub(lambda f: f[1] or r"(?:\s|\\n){1,9}", pattern), re.DOTALL
    )


def start_of_quoting_error(text: str) -> int | None:
    """Return where a message that quotes the model's output starts, if the text has one."""
    starts = (match.start() for start, _ in _compiled() if (match := _search(start, text)))
    return next(starts, None)


def find_quotation(message: str) -> Quotation | None:
    for number, (start, rest) in enumerate(_compiled()):
        if (opening := _search(start, message)) and (found := rest.match(message, opening.end())):
            text = found["text"].strip()
            if opening[0][-1] in "'\"`" and found.end("text") == found.end():
                text = text.removesuffix(opening[0][-1])
            is_arguments = number < len(_ARGUMENT_ERRORS) or number == len(_ERRORS) - 1
            name = _TOOL_NAME.search(opening[0])
            if text:
                is_call = bool(_START_OF_CALL.match(text)) and not name
                return Quotation(text, is_arguments and not is_call, name[1] if name else None)
    return None


def _search(start: re.Pattern[str], text: str) -> re.Match[str] | None:
    found = start.search(text)
    is_about_schema = found and start is _compiled()[-1][0] and not _SAYS_PARSING.search(found[0])
    return None if is_about_schema else found


@cache
def _compiled() -> list[tuple[re.Pattern[str], re.Pattern[str]]]:
    """Few inputs have an error, so the patterns are compiled only when one does."""
    return [(_compile(start), _compile(rest)) for start, rest in _ERRORS]
