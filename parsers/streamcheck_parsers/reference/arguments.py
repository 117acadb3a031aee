"""Converts tagged and pythonic arguments to the JSON that a client expects, as they arrive.

`<parameter=zip>10115</parameter>` does not show whether the value is a string or a number. The
tool's schema decides that. If the schema is silent, the model's own quotes or type attribute do,
and failing those the value is a string.
"""

import ast
import json
import warnings
from typing import Any

from streamcheck_parsers.reference.schemas import declared_types, json_type_of

_JSON_KEYWORDS = {"true": "true", "false": "false", "null": "null", "none": "null"}
_TYPE_BY_FIRST_CHARACTER = {"{": "object", "[": "array", '"': "string"}
_MAX_PYTHON_LITERAL_LENGTH = 100_000


def json_escape(text: str) -> str:
    """Escape text for use inside a JSON string, without adding the quotes."""
    return json.dumps(text, ensure_ascii=False)[1:-1]


def literal_to_json(text: str) -> str | None:
    """Return the JSON for a JSON literal or a Python one, or None if the text is neither."""
    text = text.strip()
    text = _JSON_KEYWORDS.get(text.lower(), text) if len(text) <= len("false") else text
    try:
        # `int` refuses NaN and Infinity, and `str` accepts an integer of any length.
        json.loads(text, parse_constant=int, parse_int=str)
    except (ValueError, RecursionError):
        pass
    else:
        return text  # Unchanged, so that a number keeps every digit.
    try:
        if len(text) <= _MAX_PYTHON_LITERAL_LENGTH:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                value = ast.literal_eval(text)
            if not isinstance(value, tuple) or text.startswith("("):  # `1, 2` is text.
                return json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        pass
    return None


def _type_of_json(text: str) -> str:
    """Return the type of a valid JSON value, without the cost of parsing a long one."""
    if text[0] in "-0123456789":
        return "number"
    return _TYPE_BY_FIRST_CHARACTER.get(text[0]) or json_type_of(json.loads(text))


class ArgumentWriter:
    """Writes one call's arguments as a JSON object. Each method returns the next text to send.

    For each argument, call `add_key`, `start_value`, `add_to_value` any number of times, and
    `end_value`. Then call `close`. A value that is surely a string is streamed. Any other value is
    held until it ends, because its type depends on all of its text.
    """

    def __init__(self, schema: Any) -> None:
        self._schema = schema
        self._has_keys = False
        self._schema_types: frozenset[str] = frozenset()
        """The types that the schema allows for the current argument."""
        self._written_as_string: bool | None = None
        self._held_value: list[str] | None = None
        """The escaped text of the value so far. None if the value is being streamed."""

    def add_key(self, key: str) -> str:
        self._schema_types = declared_types(self._schema, key)
        before = ", " if self._has_keys else "{"
        self._has_keys = True
        return f'{before}"{json_escape(key)}": '

    def start_value(self, *, written_as_string: bool | None) -> str:
        """`written_as_string` is what the model's quotes or type attribute show, or else None."""
        types, self._written_as_string = self._schema_types, written_as_string
        if written_as_string is False:
            is_surely_string = False
        else:
            allows_no_other_type = types <= {"string"}
            is_surely_string = allows_no_other_type or bool(written_as_string and "string" in types)
        self._held_value = None if is_surely_string else []
        return '"' if is_surely_string else ""

    def add_to_value(self, escaped_text: str) -> str:
        if self._held_value is None:
            return escaped_text
        self._held_value.append(escaped_text)
        return ""

    def end_value(self) -> str:
        """A value that was held is sent now, either as a string or as the literal that it holds."""
        if self._held_value is None:
            return '"'
        as_string = f'"{"".join(self._held_value)}"'
        as_literal = literal_to_json(json.loads(as_string))
        if as_literal is None:
            return as_string
        literal_type, types = _type_of_json(as_literal), self._schema_types
        fits_schema = literal_type in types or (literal_type == "number" and "integer" in types)
        if fits_schema and literal_type != "string":
            return as_literal
        if self._written_as_string is False:
            # `zip=10115` becomes a string if the schema wants one, but `zip=None` stays null.
            needs_quotes = "string" in types and literal_type not in ("string", "null")
            return as_string if needs_quotes else as_literal
        return as_string if self._written_as_string or "string" in types else as_literal

    def close(self) -> str:
        return "}" if self._has_keys else "{}"
