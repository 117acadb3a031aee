"""Finds and masks the fields of a request body that hold a credential."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

MASK = "[redacted]"
# The names are listed, because many harmless fields also end in "key" or "token".
_CREDENTIAL_FIELD = re.compile(
    r"authorization|api.?key|(access|auth|hf).?token|secret|password", re.IGNORECASE
)
_TOOL_LISTS = ("tools", "mcp_servers")
"""A tool that the server calls itself, over MCP for example, comes with its own credentials."""


def credentials_in(value: object, name: str = "") -> Iterator[str]:
    """Yield each credential in a body. `name` is the field that holds `value`."""
    if isinstance(value, Mapping):
        for inner, item in value.items():
            yield from credentials_in(item, inner)
    elif isinstance(value, list) and name in _TOOL_LISTS:
        for tool in value:
            yield from credentials_in(tool)
    elif isinstance(value, str) and _CREDENTIAL_FIELD.search(name):
        yield value


def mask_credentials(value: object, name: str = "") -> Any:
    """Return a copy of a body in which each credential is replaced with `MASK`."""
    if isinstance(value, Mapping):
        return {inner: mask_credentials(item, inner) for inner, item in value.items()}
    if isinstance(value, list) and name in _TOOL_LISTS:
        return list(map(mask_credentials, value))
    return MASK if isinstance(value, str) and _CREDENTIAL_FIELD.search(name) else value
