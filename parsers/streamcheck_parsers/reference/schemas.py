"""Reads the types of a tool's parameters out of a request, however wrong that may be."""

from collections.abc import Iterator, Mapping
from typing import Any

_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}
_TYPES |= {list: "array", dict: "object", type(None): "null"}
_SHORT_NAMES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
_SHORT_NAMES |= {"list": "array", "dict": "object"}


def type_of(value: object) -> str:
    return _TYPES.get(type(value), "")


def tool_schemas(request: Mapping[str, Any]) -> dict[str, Any]:
    """Return each function's parameter schema, by name."""
    tools = request.get("tools")
    schemas = {}
    for tool in tools if isinstance(tools, list) else ():
        match tool:
            case {"function": {"name": str(name), **rest}}:
                schemas[name] = rest.get("parameters")
    return schemas


def declared_types(schema: Any, key: str) -> frozenset[str]:
    """Return the JSON types that a tool's schema allows this parameter. Empty if it names none."""
    properties = (each.get("properties") for each in _alternatives(schema, schema))
    own = [each[key] for each in properties if isinstance(each, dict) and key in each]
    names: list[object] = []
    for each in _alternatives({"anyOf": own}, schema):
        names += map(
            type_of, [*_listed(each.get("enum")), *[each.get("const")] * ("const" in each)]
        )
        names += [*_listed(each.get("type")), *["null"] * (each.get("nullable") is True)]
    types = (_SHORT_NAMES.get(n.lower(), n.lower()) for n in names if isinstance(n, str))
    return frozenset(types).intersection(_TYPES.values())


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _alternatives(schema: Any, root: Any) -> Iterator[dict[str, Any]]:
    """Yield the schema and all that it is made of or refers to, each once."""
    pending, seen = [schema], {}
    while pending:
        each = pending.pop()
        if not isinstance(each, dict) or id(each) in seen:
            continue
        seen[id(each)] = each
        yield each
        pending += [one for word in ("anyOf", "oneOf", "allOf") for one in _listed(each.get(word))]
        if str(each.get("$ref")).startswith("#/"):
            target = root
            for step in each["$ref"].split("/")[1:]:
                target = target.get(step) if isinstance(target, dict) else None
            pending.append(target)
