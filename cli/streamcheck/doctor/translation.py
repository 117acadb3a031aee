"""Writes chat-completions fields as the fields of another API.

Probes and fixes are both written for chat completions. A fix has only a few fields, of which one
that is None removes the field, so each field is translated by itself and None stays None.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from streamcheck.capture.apis import Api
from streamcheck.model.arguments import json_object

Fields = Mapping[str, Any]

_MIN_THINKING_BUDGET = 1024
"""The Messages API takes no smaller budget, and the budget must be below the token limit."""
_STANDARD_FIELDS = ("tools", "tool_choice", "stop")


class NoSuchField(Exception):
    """The API has nothing that means the same as this chat-completions field."""


def merged(body: Fields, changes: Fields) -> dict[str, Any]:
    """Return the body with these fields set, or removed if None. Groups of settings are merged."""
    result = dict(body)
    for name, value in changes.items():
        if value is None:
            result.pop(name, None)
        elif isinstance(value, dict) and name in ("options", "chat_template_kwargs", "reasoning"):
            old = result.get(name)
            result[name] = merged(old if isinstance(old, dict) else {}, value)
        else:
            result[name] = value
    return result


def translated(fields: Fields, api: Api) -> dict[str, Any]:
    """Return the fields as `api` takes them. A server's own extension keeps its name."""
    if api.dialect == "chat":
        return dict(fields)
    result: dict[str, Any] = {}
    for name, value in fields.items():
        path, new_value = _field(name, value, api, fields.get("max_tokens") or 0)
        parent, _, key = path.rpartition(".")
        (result.setdefault(parent, {}) if parent else result)[key] = new_value
    return result


def _field(name: str, value: Any, api: Api, token_limit: int) -> tuple[str, Any]:
    """Return the field's name, in which a dot means nesting, and its value."""
    if name in _STANDARD_FIELDS and name not in api.option_fields:
        raise NoSuchField(name)
    match name, value:
        case "messages", _:
            return api.prompt_field, _conversation(value, api)
        case "tools", [*tools]:
            value = [api.convert_tool(tool["function"]) for tool in tools]
        case "tool_choice", str(choice) | {"function": {"name": str(choice)}}:
            value = api.convert_tool_choice(choice)
        case "response_format", _:
            return _output_format(value, api)
        case "reasoning_effort", _:
            return _reasoning(value, api, token_limit)
    return api.option_fields.get(name, name), value


def _output_format(chat_format: Fields | None, api: Api) -> tuple[str, Any]:
    details = (chat_format or {}).get("json_schema", {})
    schema = details.get("schema")
    match api.dialect:
        case "responses":
            return "text", chat_format and {"format": {"type": chat_format["type"], **details}}
        case "messages" if schema or not chat_format:
            return "output_config", schema and {"format": {"type": "json_schema", "schema": schema}}
        case "ollama":
            return "format", chat_format and (schema or "json")
    raise NoSuchField("response_format")


def _reasoning(effort: str | None, api: Api, token_limit: int) -> tuple[str, Any]:
    match api.dialect:
        case "responses":
            return "reasoning", effort and {"effort": effort}
        case "ollama":
            return "think", effort and effort != "none"
        case "messages" if effort == "none":
            return "thinking", {"type": "disabled"}
        case "messages" if effort and token_limit > _MIN_THINKING_BUDGET:
            return "thinking", {"type": "enabled", "budget_tokens": _MIN_THINKING_BUDGET}
        case "messages":
            return "thinking", effort and {"type": "adaptive"}
    raise NoSuchField("reasoning_effort")


def _conversation(turns: Sequence[Fields], api: Api) -> object:
    if api.prompt_field == "prompt":
        if len(turns) > 1:
            raise NoSuchField("messages")
        return turns[0]["content"]
    if api.dialect == "responses":
        return [item for turn in turns for item in _responses_items(turn)]
    if api.dialect == "messages":
        # A request in this API keeps its system prompt in a field of its own.
        return [_messages_turn(turn) for turn in turns if turn["role"] != "system"]
    return list(map(_ollama_turn, turns))


def _calls(turn: Fields) -> Iterator[tuple[str, str, str]]:
    """Yield the ID, the name and the arguments of each call."""
    for call in turn.get("tool_calls") or ():
        arguments = call["function"].get("arguments") or "{}"
        yield call.get("id"), call["function"].get("name"), arguments


def _as_object(arguments: str | Fields) -> object:
    return (json_object(arguments) or {}) if isinstance(arguments, str) else arguments


def _responses_items(turn: Fields) -> Iterator[Fields]:
    if turn["role"] == "tool":
        call_id, output = turn["tool_call_id"], turn["content"]
        yield {"type": "function_call_output", "call_id": call_id, "output": output}
    elif turn.get("content"):
        yield {"role": turn["role"], "content": turn["content"]}
    for call_id, name, arguments in _calls(turn):
        yield {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}


def _messages_turn(turn: Fields) -> Fields:
    content = turn.get("content")
    if turn["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": turn["tool_call_id"], "content": content}
        return {"role": "user", "content": [result]}
    uses = [
        {"type": "tool_use", "id": call_id, "name": name, "input": _as_object(arguments)}
        for call_id, name, arguments in _calls(turn)
    ]
    text = [{"type": "text", "text": content}] if content else []
    return {"role": turn["role"], "content": [*text, *uses] if uses else content}


def _ollama_turn(turn: Fields) -> Fields:
    calls = [
        {"id": call_id, "function": {"name": name, "arguments": _as_object(arguments)}}
        for call_id, name, arguments in _calls(turn)
    ]
    return {**turn, "tool_calls": calls} if calls else turn
