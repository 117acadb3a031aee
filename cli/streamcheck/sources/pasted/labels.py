"""Reads a reply whose fields were printed as text, each after a label, as many examples do.

    reasoning_content: None
    content: The user asks for the tide.</think>It is at noon.

This looks like a model's plain output, but a server has parsed it, so its markup is a leak.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from streamcheck.sources.pasted.log_lines import is_fence
from streamcheck.sources.pasted.plain_output import has_bare_markup
from streamcheck.sources.pasted.values import parse_value
from streamcheck_parsers.family_table import FamilyTable

_LABEL = re.compile(
    r"""(?:[-*]\ )?(?:(?:\w++(?:\[0\])?\.)++)?                    # - choices[0].message.
        (?:(?P<reasoning>reasoning(?:[_ ]content)?|thinking[_ ]content|(?-i:thinking))
         |(?P<content>content|(?-i:response))
         |(?P<finish_reason>(?:finish|done)[_ ]reason)|(?P<tool_calls>tool[_ ]calls))\ *+:\ ?""",
    re.VERBOSE | re.IGNORECASE,
)
_LITERAL = re.compile(r"""(["'])(?:(?!\1)[^\\\n]|\\.)*+\1,?""")
# A value that is complete by itself, and then a remark such as `<- wrong` or `# empty`.
_VALUE_AND_REMARK = re.compile(
    rf"\s*+(?:{_LITERAL.pattern}|None|null|\[\])(?= ++(?:<-|<=|←|#|//|\())"
)
_THINKING_START, _THINKING_END = "Thinking...", "...done thinking."
"""`ollama run` prints these lines around the reasoning, and then the content."""
_NO_VALUE = ("", "None", "null", "[]")
_FEWEST_DELTAS = 3


class _Labelled(NamedTuple):
    lines: range
    fields: dict[str, list[str]]
    """The lines of each field's text."""


def with_labelled_text_as_json(lines: list[str], families: FamilyTable) -> list[str] | None:
    """Return the lines with such replies written as JSON, or None if they have none."""
    lines = _with_ollama_labels(lines)
    found = list(_find_labelled(lines))
    # A model may write these labels too, but it will have written some markup before them.
    if not found or has_bare_markup("\n".join(lines[: found[0].lines.start]), families):
        return None
    are_deltas = len(found) >= _FEWEST_DELTAS and all(map(_is_one_line_each, found[:-1]))
    contents = "".join("\n".join(each.fields.get("content", ())) for each in found)
    # Prose may have a line that starts with "Content:", so one label alone is not enough.
    has_pair = any("content" in each.fields and len(each.fields) > 1 for each in found)
    if not (has_pair or has_bare_markup(contents, families)):
        return None
    rewritten = list(lines)
    for span, fields in found:
        values = {name: _value(name, text, is_delta=are_deltas) for name, text in fields.items()}
        if isinstance(values.get("tool_calls"), str):
            return None
        finish = {"finish_reason": values.pop("finish_reason")} if "finish_reason" in values else {}
        choice = {"delta" if are_deltas else "message": values, **finish}
        rewritten[span.start : span.stop] = [json.dumps(choice), *[""] * (len(span) - 1)]
    return rewritten


def _with_ollama_labels(lines: list[str]) -> list[str]:
    labels = {_THINKING_START: "reasoning:", _THINKING_END: "content:"}
    if not labels.keys() <= set(map(str.rstrip, lines)):
        return lines
    return [labels.get(line.rstrip(), line) for line in lines]


def _is_one_line_each(labelled: _Labelled) -> bool:
    return not any(any(text[1:]) for text in labelled.fields.values())


def _value(name: str, lines: list[str], *, is_delta: bool) -> Any:
    is_text = name in ("reasoning", "content")
    text = lines[0] if is_delta or name == "finish_reason" else "\n".join(lines).strip()
    if before_remark := _VALUE_AND_REMARK.match(text):
        text = before_remark[0].strip()
    if text.strip().removesuffix(",") in _NO_VALUE:
        return None
    if _LITERAL.fullmatch(text) or (not is_text and text.startswith("[")):
        return parse_value(text).value
    return text if is_text else text.strip()


def _find_labelled(lines: list[str]) -> Iterator[_Labelled]:
    """A field runs to the next label. A reply runs until a label recurs, or its block ends."""
    fields: dict[str, list[str]] = {}
    text: list[str] = []
    start, is_fenced = 0, False
    for number, line in enumerate(lines):
        label = _LABEL.match(line)
        ends_block = is_fenced and is_fence(line)
        if fields and (ends_block or (label and label.lastgroup in fields)):
            yield _Labelled(range(start, number), fields)
            fields = {}
        if label:
            start, text = start if fields else number, [line[label.end() :]]
            fields[str(label.lastgroup)] = text
        elif fields:
            text.append(line)
        elif is_fence(line):
            is_fenced = not is_fenced
    if fields:
        yield _Labelled(range(start, len(lines)), fields)
