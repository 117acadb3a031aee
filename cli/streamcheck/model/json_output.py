"""Finds out whether a request asks for JSON content, in whichever field its server takes that.

The dialects have already converted their own fields to `response_format`.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple


class JsonOutput(NamedTuple):
    schema: Any = None
    """None if any JSON will do."""
    is_strict: bool = True
    """False if the request says `"strict": false`, so that the schema is only a wish."""


def requested_json(body: Mapping[str, Any]) -> JsonOutput | None:
    """Return what the request asks for. If several fields ask, one with a schema counts."""
    return max(_requests_for_json(body), key=lambda each: bool(each.schema), default=None)


def _requests_for_json(body: Mapping[str, Any]) -> Iterator[JsonOutput]:
    match body.get("response_format"):
        case {"type": "json_schema", "json_schema": dict(inner)} if inner:
            yield JsonOutput(_schema(inner.get("schema")), inner.get("strict") is not False)
        case {"type": "json_schema" | "json_object" | "json", **rest}:
            # SGLang and llama.cpp take a `schema` here, and Hugging Face's TGI a `value`.
            yield JsonOutput(_schema(rest.get("schema") or rest.get("value")))
    match body.get("structured_outputs"):  # vLLM
        case {"json": dict(schema) | str(schema)}:
            yield JsonOutput(_schema(schema))
        case {"json_object": True}:
            yield JsonOutput()
    match body.get("nvext"):  # Dynamo and NVIDIA NIM
        case {"guided_json": dict(schema) | str(schema)}:
            yield JsonOutput(_schema(schema))
    # The first is older vLLM's. The second is llama.cpp's, and SGLang's in text completions.
    for name in ("guided_json", "json_schema"):
        if isinstance(value := body.get(name), dict) or (isinstance(value, str) and value):
            yield JsonOutput(_schema(value))


def _schema(value: object) -> Any:
    """Servers take a schema as an object or as its JSON text."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value  # The rule then says that this schema is unusable.
