"""Helpers that the dialects share for converting a request to the shape of chat completions."""

from collections.abc import Mapping
from typing import Any


def with_renamed_keys(body: Mapping[str, Any], **new_names: str) -> dict[str, Any]:
    """Return a copy of the body. Each keyword argument is `old_key="new_key"`."""
    return {new_names.get(key, key): value for key, value in body.items()}


def dicts_in(value: object) -> list[dict[str, Any]]:
    """Return the dicts in a list. A request is not validated, so anything else is ignored."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def chat_function(**fields: object) -> dict[str, Any]:
    """Wrap the fields that are not None as chat completions wrap a tool, a call or a choice."""
    present = {name: value for name, value in fields.items() if value is not None}
    return {"type": "function", "function": present}


def json_schema_format(schema: object) -> dict[str, Any]:
    """Return the `response_format` that asks for JSON with this schema. It must have a name."""
    return {"type": "json_schema", "json_schema": {"name": "output", "schema": schema}}


def set_thinking(chat: dict[str, Any], enabled: bool) -> None:
    """Set `chat_template_kwargs.enable_thinking`, unless the request has set it already."""
    kwargs = chat.get("chat_template_kwargs")
    existing = kwargs if isinstance(kwargs, dict) else {}
    chat["chat_template_kwargs"] = {"enable_thinking": enabled, **existing}
