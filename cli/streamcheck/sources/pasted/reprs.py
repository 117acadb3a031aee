"""Parses what Python prints for strings, dicts and the SDKs' objects into plain data.

The text is parsed into a syntax tree, and the data is read from the tree. Nothing is evaluated.
"""

import ast
import re
import warnings

_CONSTANTS = {
    "true": True,
    "false": False,
    "null": None,
    "undefined": None,
    "inf": None,
    "nan": None,
}
"""The bare words that JSON, Node and Python print for values."""
# A string literal in either kind of quotes. The next two patterns match strings first, as group 1,
# so that text inside a string is never replaced.
_STRING = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\""""
# The space before `done` in `model='m' done=False`, but not the one in `Message(a=1, b=2)`.
_SPACE_BETWEEN_FIELDS = re.compile(rf"({_STRING})|(?<!,) (?=\w+=)")
# An enum member such as `<Role.USER: 'user'>`. Group 2 is its value.
_ENUM_MEMBER = re.compile(rf"({_STRING})|<[\w.]+: ({_STRING})>")
_MAX_REPR_LENGTH = 8 << 20
"""Longer text is not parsed, as a syntax tree takes hundreds of times the memory of its text."""


def parse_repr(text: str) -> object:
    """Return the data in a repr. An object such as `Delta(content='Hi')` becomes a dict.

    Raises ValueError if the text is anything but literals, containers and such objects.
    """
    if len(text) > _MAX_REPR_LENGTH:
        raise ValueError("too long")
    if "<" in text:
        text = _ENUM_MEMBER.sub(lambda found: found[1] or found[2], text)
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns of escapes such as `\/`.
            return _to_data(ast.parse(text, mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError(str(error)) from error


def pydantic_str_as_repr(text: str) -> str:
    """Turn `a=1 b=2`, which `print` gives for a pydantic object, into `Fields(a=1, b=2)`."""
    return f"Fields({_SPACE_BETWEEN_FIELDS.sub(lambda found: found[1] or ', ', text)})"


def _to_data(node: ast.expr | None) -> object:
    match node:
        case ast.Constant(value=str() | bytes() | int() | float() | None as value):
            return value
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_to_data(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {_key(key): _to_data(value) for key, value in zip(keys, values, strict=True)}
        case ast.Call(keywords=fields):  # An object with no fields, such as `Unset()`, is None.
            return {field.arg: _to_data(field.value) for field in fields if field.arg} or None
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -number if isinstance(number := _to_data(operand), int | float) else None
        case ast.Name(id=name) if name in _CONSTANTS:
            return _CONSTANTS[name]
    raise ValueError("not plain data")


def _key(node: ast.expr | None) -> str:
    """Return a dict's key. It may be a bare name, since Node.js prints keys without quotes."""
    return node.id if isinstance(node, ast.Name) else str(_to_data(node))
