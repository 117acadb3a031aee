"""Reads what Python prints for strings, dicts and the SDKs' objects, from its syntax tree."""

import ast
import re
import warnings

_NAMES = {"true": True, "false": False, "null": None, "undefined": None, "inf": None, "nan": None}
_STRING = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\""""
_FIELD_GAP = re.compile(rf"({_STRING})|(?<!,) (?=\w+=)")
_ENUM = re.compile(rf"({_STRING})|<[\w.]+: ({_STRING})>")
MAX_LENGTH = 8 << 20
"""A syntax tree takes some hundred times the memory of its text."""


def read_repr(text: str) -> object:
    """An object becomes the dict of its fields. Raises ValueError for what is not plain data."""
    if len(text) > MAX_LENGTH:
        raise ValueError("too long")
    if "<" in text:
        text = _ENUM.sub(lambda found: found[1] or found[2], text)
    try:
        with warnings.catch_warnings(action="ignore"):  # Of escapes that Python does not know.
            return _value(ast.parse(text, mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError(str(error)) from error


def fields_as_call(text: str) -> str:
    """`print` gives a pydantic object, such as Ollama's, as `a=1 b=2`."""
    return f"Fields({_FIELD_GAP.sub(lambda found: found[1] or ', ', text)})"


def _value(node: ast.expr | None) -> object:
    match node:
        case ast.Constant(value=str() | bytes() | int() | float() | None as value):
            return value
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {_key(key): _value(value) for key, value in zip(keys, values, strict=True)}
        case ast.Call(keywords=fields):
            return {field.arg: _value(field.value) for field in fields if field.arg} or None
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -number if isinstance(number := _value(operand), int | float) else None
        case ast.Name(id=name) if name in _NAMES:
            return _NAMES[name]
    raise ValueError("not plain data")


def _key(node: ast.expr | None) -> str:
    """Node prints keys without quotes."""
    return node.id if isinstance(node, ast.Name) else str(_value(node))
