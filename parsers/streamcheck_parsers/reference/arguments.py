"""Writes as JSON the arguments that a model wrote in another syntax, typed by the tool's schema."""

import ast
import json
import warnings
from typing import Any

from streamcheck_parsers.reference.schemas import declared_types, type_of

_WORDS = {"true": "true", "false": "false", "null": "null", "none": "null"}
_LONGEST_PYTHON = 100_000


def escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def as_literal(text: str) -> str | None:
    """Return the JSON for a value that is written as JSON or, by some templates, as Python."""
    text = text.strip()
    text = _WORDS.get(text.lower(), text) if len(text) <= len("false") else text
    try:
        json.loads(text, parse_constant=int, parse_int=str)  # `int` refuses NaN and Infinity.
    except (ValueError, RecursionError):
        pass
    else:
        return text  # As it is, so that a number keeps every digit.
    try:
        if len(text) <= _LONGEST_PYTHON:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                value = ast.literal_eval(text)
            if not isinstance(value, tuple) or text.startswith("("):
                return json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        pass
    return None


def _type_of_literal(literal: str) -> str:
    if literal[0] in "-0123456789":
        return "number"
    return type_of(json.loads({"{": "{}", "[": "[]", '"': '""'}.get(literal[0], literal)))


class ArgumentWriter:
    """Each method returns the JSON text that can be sent by then."""

    def __init__(self, schema: Any) -> None:
        self._schema = schema
        self._count = 0
        self._types: frozenset[str] = frozenset()
        self._is_string: bool | None = None
        self._held: list[str] | None = None
        """The value so far, escaped, if its type hangs on the rest of it."""

    def key(self, key: str) -> str:
        self._types = declared_types(self._schema, key)
        self._count += 1
        return f'{", " if self._count > 1 else "{"}"{escaped(key)}": '

    def start(self, is_string: bool | None) -> str:
        """`is_string` is what the model's own syntax says of the value, if anything."""
        types, self._is_string = self._types, is_string
        surely_string = is_string is not False and (
            types <= {"string"} or bool(is_string and "string" in types)
        )
        self._held = None if surely_string else []
        return '"' * surely_string

    def more(self, escaped_text: str) -> str:
        if self._held is None:
            return escaped_text
        self._held.append(escaped_text)
        return ""

    def end(self) -> str:
        if self._held is None:
            return '"'
        string = f'"{"".join(self._held)}"'
        literal = as_literal(json.loads(string))
        if literal is None:
            return string
        kind, types = _type_of_literal(literal), self._types
        if kind != "string" and (kind in types or (kind == "number" and "integer" in types)):
            return literal
        if self._is_string is False:
            return literal if "string" not in types or kind in ("string", "null") else string
        return string if self._is_string or "string" in types else literal

    def close(self) -> str:
        return "}" if self._count else "{}"
