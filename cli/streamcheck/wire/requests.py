"""What the dialects share in putting a request in the shape of chat completions."""

from collections.abc import Mapping
from typing import Any


def renamed(body: Mapping[str, Any], **names: str) -> dict[str, Any]:
    return {names.get(name, name): value for name, value in body.items()}


def objects(value: object) -> list[dict[str, Any]]:
    """Read a list of objects leniently: whatever else it is, or holds, counts as absent."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def function(**fields: object) -> dict[str, Any]:
    kept = {name: value for name, value in fields.items() if value is not None}
    return {"type": "function", "function": kept}


def set_thinking(chat: dict[str, Any], on: bool) -> None:
    given = chat.get("chat_template_kwargs")
    others = given if isinstance(given, dict) else {}
    chat["chat_template_kwargs"] = {"enable_thinking": on, **others}
