"""Reads the types of a tool's parameters from a request. A malformed schema is never an error."""

from collections.abc import Iterator, Mapping
from typing import Any

_JSON_TYPES = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
    type(None): "null",
}
_PYTHON_TYPE_NAMES = {
    "bool": "boolean",
    "int": "integer",
    "float": "number",
    "str": "string",
    "list": "array",
    "dict": "object",
}
"""Some schemas have Python's name for a type in the place of JSON Schema's."""


def json_type_of(value: object) -> str:
    return _JSON_TYPES.get(type(value), "")


def tool_schemas(request: Mapping[str, Any]) -> dict[str, Any]:
    """Return each function's parameter schema, by name."""
    tools = request.get("tools")
    schemas = {}
    for tool in tools if isinstance(tools, list) else ():
        match tool:
            case {"function": {"name": str(name), **rest}}:
                schemas[name] = rest.get("parameters")
    return schemas


def nested_schema(schema: Any, key: str) -> dict[str, Any]:
    """Return a schema for what is inside a parameter. A list's items are under the key "items"."""
    inside = list(_subschemas({"anyOf": _schemas_of(schema, key)}, root=schema))
    items = [{"properties": {"items": each["items"]}} for each in inside if "items" in each]
    definitions = schema if isinstance(schema, dict) else {}
    kept = {name: definitions[name] for name in ("$defs", "definitions") if name in definitions}
    return {"anyOf": [*inside, *items], **kept}


def _schemas_of(schema: Any, key: str) -> list[Any]:
    all_properties = (each.get("properties") for each in _subschemas(schema, root=schema))
    return [each[key] for each in all_properties if isinstance(each, dict) and key in each]


def declared_types(schema: Any, key: str) -> frozenset[str]:
    """Return the JSON types that a tool's schema allows for a parameter. Empty if it names none."""
    names: list[object] = []
    for each in _subschemas({"anyOf": _schemas_of(schema, key)}, root=schema):
        names += _as_list(each.get("type"))
        names += map(json_type_of, _as_list(each.get("enum")))
        if "const" in each:
            names.append(json_type_of(each["const"]))
        if each.get("nullable") is True:
            names.append("null")
    types = (_PYTHON_TYPE_NAMES.get(n.lower(), n.lower()) for n in names if isinstance(n, str))
    return frozenset(types).intersection(_JSON_TYPES.values())


def _as_list(value: object) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _subschemas(schema: Any, root: Any) -> Iterator[dict[str, Any]]:
    """Yield the schema and each one that it reaches by `anyOf`, `oneOf`, `allOf` or `$ref`."""
    pending, seen = [schema], {}
    while pending:
        each = pending.pop()
        if not isinstance(each, dict) or id(each) in seen:
            continue
        seen[id(each)] = each
        yield each
        for keyword in ("anyOf", "oneOf", "allOf"):
            pending += _as_list(each.get(keyword))
        if str(each.get("$ref")).startswith("#/"):
            target = root
            for name in each["$ref"].split("/")[1:]:
                target = target.get(name) if isinstance(target, dict) else None
            pending.append(target)
