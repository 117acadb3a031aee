"""The fields of a request body that hold a credential."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

MASK = "[redacted]"
# A body has many harmless fields that end in "key" or "token".
_SECRET_FIELD = re.compile(r"authorization|api.?key|(access|auth|hf).?token|secret|password", re.I)
_TOOL_LISTS = ("tools", "mcp_servers")
"""A tool that the server calls for itself, over MCP for one, comes with its credentials."""


def key_fields(value: object, name: str = "") -> Iterator[str]:
    if isinstance(value, Mapping):
        for inner, item in value.items():
            yield from key_fields(item, inner)
    elif isinstance(value, list) and name in _TOOL_LISTS:
        for tool in value:
            yield from key_fields(tool)
    elif isinstance(value, str) and _SECRET_FIELD.search(name):
        yield value


def without_key_fields(value: object, name: str = "") -> Any:
    if isinstance(value, Mapping):
        return {inner: without_key_fields(item, inner) for inner, item in value.items()}
    if isinstance(value, list) and name in _TOOL_LISTS:
        return list(map(without_key_fields, value))
    return MASK if isinstance(value, str) and _SECRET_FIELD.search(name) else value
