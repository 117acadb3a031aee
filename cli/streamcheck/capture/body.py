"""Builds the request from the command line."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from streamcheck.errors import StreamcheckError
from streamcheck.sources.files import STDIN, parse_json, read_request, read_tools, read_utf8

_HEADER = re.compile(r"\s*([\w-]+)\s*:\s*([ -~]*?)\s*", re.ASCII)


def build_body(
    prompt: str | None,
    *,
    request_file: str | None,
    system: str | None,
    tools_file: str | None,
    tool_choice: str | None,
    fields: Mapping[str, object],
    extras: Sequence[str],
) -> dict[str, Any]:
    """Options override the request file, and `extras` override both."""
    body = read_request(request_file) if request_file else {}
    messages = body.get("messages", [])
    if not isinstance(messages, list):
        raise StreamcheckError(f'{request_file}: "messages" must be a list')
    if system is not None:
        others = [m for m in messages if not (isinstance(m, dict) and m.get("role") == "system")]
        messages = [{"role": "system", "content": system}, *others]
    if prompt is not None:
        text = read_utf8(STDIN).decode().rstrip("\r\n") if prompt == STDIN else prompt
        messages = [*messages, {"role": "user", "content": text}]
    body["messages"] = messages
    if tools_file:
        body["tools"] = read_tools(tools_file)
    if tool_choice in ("auto", "none", "required"):
        body["tool_choice"] = tool_choice
    elif tool_choice:
        body["tool_choice"] = {"type": "function", "function": {"name": tool_choice}}
    body |= {name: value for name, value in fields.items() if value is not None}
    for extra in extras:
        body |= _extra_fields(extra)
    if not body["messages"]:
        raise StreamcheckError('give a PROMPT, or --request FILE with "messages" in it')
    checked: dict[str, Any] = parse_json(json.dumps(body).encode(), "the request")
    return checked


def _extra_fields(extra: str) -> dict[str, Any]:
    if extra.lstrip().startswith("{"):
        return dict(parse_json(extra.encode(errors="replace"), "--extra"))
    name, equals, value = extra.partition("=")
    if not (name and equals):
        raise StreamcheckError("--extra takes NAME=VALUE or a JSON object")
    try:
        return {name: json.loads({"True": "true", "False": "false"}.get(value, value))}
    except (ValueError, RecursionError) as error:
        if value.lstrip().startswith(("{", "[")):
            raise StreamcheckError(f"--extra {name}: not valid JSON: {error}") from error
        return {name: value}


def build_headers(lines: Sequence[str], api_key: str | None) -> dict[str, str]:
    """The messages never repeat a value, which may be a key."""
    headers = {}
    if api_key and api_key.strip():
        if not (found := _HEADER.fullmatch(f"authorization: Bearer {api_key.strip()}")):
            raise StreamcheckError("OPENAI_API_KEY has a character that no header can carry")
        headers[found[1]] = found[2]
    for line in lines:
        if not (found := _HEADER.fullmatch(line)):
            raise StreamcheckError("--header takes 'Name: value', in ASCII")
        headers[found[1].lower()] = found[2]
    return headers
