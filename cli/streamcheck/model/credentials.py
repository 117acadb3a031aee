"""Finds and masks the credentials in a request body.

Gateways and hosted tools take keys in fields of their own, at any depth, so the whole body is
searched. The exceptions are the conversation and the schemas. They are what the model saw, and a
property named `password` in a tool's schema is no credential.
"""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

MASK = "[redacted]"
SECRET_NAME = re.compile(
    r"auth(?!or)|authori[sz]ation|api.?key|key$|token$|secret|passw|pwd$|cookie|credential|bearer"
    r"|signature|^sig$|connection.?string|access.?key",
    re.IGNORECASE,
)
"""The name of a field, a header or a query parameter that holds a credential."""
_HARMLESS_NAME = re.compile(
    r"((^|_)(cache|idempotency|partition|routing|sort).?key"
    r"|(^|_)([be]os|pad|unk|stop|start|end|think|image).?token|_(type|mode|method))$",
    re.IGNORECASE,
)
_PARAMETER_LIST = re.compile(r"(headers|query|query_params|env)$", re.IGNORECASE)
"""A field that holds headers or the like. A key in there can have any name."""
_HARMLESS_PARAMETER = re.compile(
    r"version|beta|^(content-type|accept.*|user-agent|transport|name)$", re.IGNORECASE
)
_SHORTEST_UNNAMED_KEY = 8

_MODEL_INPUT = re.compile(
    r"input|prompt|suffix|system|instructions|prediction|documents|(chat_)?template"
    r"|stop(_sequences)?|response_format|text|format|output_(config|format)|structured_outputs"
    r"|guided_\w+|json_schema|grammar"
)
"""The top-level fields that hold the conversation, or the schema of the reply."""
_TOOL_LISTS = ("tools", "functions")
_TOOL_DEFINITION = (
    *("parameters", "description", "input_examples"),
    *("input_schema", "output_schema", "inputSchema", "outputSchema"),
)

_URL = re.compile(
    r"""://(?:(?P<user>[^\s/?#]*)@)?(?P<host>[^\s/?#"]*)(?P<path>[^\s?#"]*)(?P<query>[^\s"]*)"""
)
_QUERY_PARAMETER = re.compile(r"([?&#;])([^?&#;=]*)=([^&#;]*)")
_KEY_IN_PATH = re.compile(r"^sk[-_]|[A-Za-z0-9]{20}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
"""Some MCP hosts put the key in a segment of the path."""

_Hide = Callable[[str, bool], str]
"""Takes a value and whether it is certainly a credential, and returns what replaces it."""


def mask_credentials(body: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of a body in which all that may be a credential is replaced with `MASK`."""
    return _mask_body(body, lambda *_: MASK)


def credentials_in(body: Mapping[str, Any]) -> list[str]:
    """Return the values that are certainly credentials, so that an echo of one can be masked."""
    found = []

    def collect(value: str, is_certain: bool) -> str:
        if is_certain:
            found.append(value)
        return value

    _mask_body(body, collect)
    return found


def _mask_body(body: Mapping[str, Any], hide: _Hide) -> dict[str, Any]:
    return {
        name: value if _MODEL_INPUT.fullmatch(name) else _mask(value, (name,), hide)
        for name, value in body.items()
    }


def _mask(value: Any, path: tuple[str, ...], hide: _Hide) -> Any:
    """`path` is the names of the fields that lead to `value`."""
    if path[-1] == "messages":
        return value
    if isinstance(value, list):
        return [_mask(item, path, hide) for item in value]
    if isinstance(value, Mapping):
        is_tool = "name" in value and any(name in _TOOL_LISTS for name in path)
        # In {"key": "author", "value": "Ann"}, which is a search filter, the key is only a name.
        kept = _TOOL_DEFINITION if is_tool else ("key",) if "value" in value else ()
        return {
            name: item if name in kept else _mask(item, (*path, name), hide)
            for name, item in value.items()
        }
    if not (value and isinstance(value, str)):
        return value
    *outer, name = path
    if _is_secret_name(name):
        return hide(value, True)
    if name != "type" and any(map(_is_secret_name, outer)):
        return hide(value, False)
    if any(map(_PARAMETER_LIST.search, path)) and _may_be_key(name, value):
        return hide(value, value.startswith(("Bearer ", "Basic ")))
    if value.lstrip().startswith("{"):  # Where only strings are allowed, settings come as JSON.
        with suppress(ValueError, RecursionError):
            fields = json.loads(value)
            masked = _mask(fields, path, hide)
            return value if masked == fields else json.dumps(masked)
    return _URL.sub(lambda url: _mask_url(url, hide), value)


def _mask_url(url: re.Match[str], hide: _Hide) -> str:
    def hide_encoded(value: str, is_certain: bool) -> str:
        hide(unquote(value), is_certain)  # A server echoes the decoded value.
        return hide(value, is_certain)

    def mask_parameter(found: re.Match[str]) -> str:
        separator, name, value = found.groups()
        if value and (_is_secret_name(name) or _may_be_key(name, value)):
            value = hide_encoded(value, _is_secret_name(name))
        return f"{separator}{name}={value}"

    user, _, password = (url["user"] or "").partition(":")
    userinfo = hide_encoded(password or user, True) + "@" if user or password else ""
    segments = (hide(s, True) if _KEY_IN_PATH.search(s) else s for s in url["path"].split("/"))
    query = _QUERY_PARAMETER.sub(mask_parameter, url["query"])
    return f"://{userinfo}{url['host']}{'/'.join(segments)}{query}"


def _is_secret_name(name: str) -> bool:
    return bool(SECRET_NAME.search(name)) and not _HARMLESS_NAME.search(name)


def _may_be_key(name: str, value: str) -> bool:
    return len(value) >= _SHORTEST_UNNAMED_KEY and not _HARMLESS_PARAMETER.search(name)
