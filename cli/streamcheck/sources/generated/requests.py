"""Makes the request and the prompt that a generated reply answers."""

import json
from collections.abc import Mapping
from typing import Any

from streamcheck.model.intended import IntendedReply
from streamcheck.sources.generated.catalogue import PLAIN_CALL, PLAIN_KEY, PLAIN_THOUGHT
from streamcheck_parsers.family import Family
from streamcheck_parsers.formats import CallFormat
from streamcheck_parsers.reference.schemas import json_type_of
from streamcheck_parsers.writing import Call, write_prompt, write_reply

QUESTION = "When is high tide?"
_TOOL_RESULT = "12:04"
_UNUSED_TOOL = "get_tide_table"
"""Its name starts with another tool's, and its argument has the same key and another type."""


def request_for(
    family: Family, call_format: CallFormat | None, reply: IntendedReply
) -> dict[str, object]:
    body = plain_request(family, thinks=reply.reasoning is not None)
    # Most parsers pass all text on unread if the request has no tools.
    if call_format and reply.request not in ("no-tools", "json-object", "json-schema"):
        body["tools"] = _tools(reply)
    match reply.request:
        case "auto" | "none":
            body["tool_choice"] = reply.request
        case "required" | "required-list":
            body["tool_choice"] = "required"
        case "named" | "named-arguments" | "named-list" if reply.calls:
            body["tool_choice"] = {"type": "function", "function": {"name": reply.calls[0].name}}
        case "single-call":
            body["parallel_tool_calls"] = False
        case "hidden-reasoning":
            body["include_reasoning"] = False
        case "json-object":
            body["response_format"] = {"type": "json_object"}
        case "json-schema":
            schema = {"name": "answer", "schema": {"type": "object"}}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        case "after-tool-result":
            function = {"name": PLAIN_CALL.name, "arguments": json.dumps(PLAIN_CALL.arguments)}
            call = {"id": "call00000", "type": "function", "function": function}
            thought = {} if reply.reasoning is None else {"reasoning_content": PLAIN_THOUGHT}
            body["messages"] = [
                {"role": "user", "content": QUESTION},
                {"role": "assistant", "content": None, "tool_calls": [call], **thought},
                {"role": "tool", "tool_call_id": call["id"], "content": _TOOL_RESULT},
            ]
    return body


def plain_request(family: Family, *, thinks: bool) -> dict[str, object]:
    body: dict[str, object] = {"messages": [{"role": "user", "content": QUESTION}]}
    if family.thinking_on_suffix is not None:
        switch = family.thinking_on_kwargs if thinks else family.thinking_off_kwargs
        body["chat_template_kwargs"] = {"enable_thinking": thinks, **switch}
    return body


def prompt_for(family: Family, call_format: CallFormat | None, reply: IntendedReply) -> str:
    """After a tool result, the prompt has the markers of the earlier turn, which can mislead.

    A family does not say how a tool's result is written, so that is given a user's turn.
    """
    thinks = reply.reasoning is not None
    prompt = write_prompt(family, QUESTION, thinks=thinks)
    if reply.request != "after-tool-result":
        return prompt
    call = Call(PLAIN_CALL.name, PLAIN_CALL.arguments)
    prompt += write_reply(family, call_format, PLAIN_THOUGHT if thinks else None, "", [call])
    prompt += "" if prompt.endswith(family.stop_tokens) else family.stop_tokens[-1]
    return prompt + write_prompt(family, _TOOL_RESULT, thinks=thinks)


def _tools(reply: IntendedReply) -> list[dict[str, Any]]:
    schemas: dict[str, dict[str, Any]] = {_UNUSED_TOOL: schema_of({PLAIN_KEY: 0})}
    offered = () if reply.defect == "unknown-tool" else reply.calls
    for call in offered or (PLAIN_CALL,):
        name = "get_chart" if reply.defect == "unknown-tool" else call.name
        schema = schemas.setdefault(name, schema_of({}))
        for key, value in call.arguments.items():
            own = call.schemas.get(key) or schema_of(0 if reply.defect == "wrong-type" else value)
            schema["properties"][key] = own
            if "$ref" in own:
                schema.setdefault("$defs", {})[own["$ref"].rpartition("/")[2]] = schema_of(value)
    return [
        {"type": "function", "function": {"name": name, "parameters": schema}}
        for name, schema in schemas.items()
    ]


def schema_of(value: object) -> dict[str, Any]:
    """Return the schema that gives the type of a value, and of everything in it."""
    schema: dict[str, Any] = {"type": json_type_of(value)}
    if isinstance(value, Mapping):
        schema["properties"] = {key: schema_of(each) for key, each in value.items()}
    elif isinstance(value, list) and value:
        items = [schema_of(each) for each in value]
        if all(each == items[0] for each in items):
            schema["items"] = items[0]
        elif all(each["type"] in ("integer", "number") for each in items):
            schema["items"] = {"type": "number"}
    return schema
