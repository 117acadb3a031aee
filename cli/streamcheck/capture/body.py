"""Builds the request from the command line."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from streamcheck.errors import StreamcheckError
from streamcheck.model.request import Request
from streamcheck.sources.files import STDIN, parse_json, read_utf8
from streamcheck_parsers.setups import suggest

_JSON_STRING = re.compile(rb'"([^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"')
_HEADER = re.compile(r"\s*([\w-]+)\s*:\s*([ -~]*?)\s*", re.ASCII)


@dataclass(frozen=True)
class BodyOptions:
    """Options override a given body, and `extras` override both."""

    system: str | None
    tools: list[Any] | None
    tool_choice: str | None
    fields: Mapping[str, object]
    extras: Sequence[str]


def read_prompt(prompt: str | None) -> str | None:
    return read_utf8(STDIN).decode().rstrip("\r\n") if prompt == STDIN else prompt


def read_prompts(
    name: str, base: Mapping[str, Any], options: BodyOptions
) -> dict[int, dict[str, Any]]:
    """Return a body for each line: a prompt as it is or as a JSON string, or a whole request."""
    bodies = {}
    for number, line in enumerate(map(bytes.strip, read_utf8(name).splitlines()), 1):
        try:
            if "\ufffd".encode() in line:
                raise StreamcheckError("it is not UTF-8: save the file in that encoding")
            if re.match(rb"\[\s*\{", line):
                raise StreamcheckError('a list of messages must be written as {"messages": […]}')
            if line.startswith(b"{"):
                given = parse_json(line, "it starts like a request")
                bodies[number] = build_body(None, {**base, **given}, options)
            elif line:
                quoted = _JSON_STRING.fullmatch(line)
                bodies[number] = build_body(
                    json.loads(line) if quoted else line.decode(), base, options
                )
        except StreamcheckError as error:
            raise StreamcheckError(f"{name}, line {number}: {error}") from error
    if not bodies:
        raise StreamcheckError(f"{name}: it has no prompts")
    return bodies


def build_body(
    prompt: str | None, given: Mapping[str, Any], options: BodyOptions
) -> dict[str, Any]:
    body, tool_choice = dict(given), options.tool_choice
    messages = body.get("messages", [])
    if not isinstance(messages, list):
        raise StreamcheckError('"messages" must be a list')
    if options.system is not None:
        others = [m for m in messages if not (isinstance(m, dict) and m.get("role") == "system")]
        messages = [{"role": "system", "content": options.system}, *others]
    if prompt is not None:
        messages = [*messages, {"role": "user", "content": prompt}]
    body["messages"] = messages
    if options.tools is not None:
        body["tools"] = options.tools
    if tool_choice in ("auto", "none", "required"):
        body["tool_choice"] = tool_choice
    elif tool_choice:
        body["tool_choice"] = {"type": "function", "function": {"name": tool_choice}}
    body |= {name: value for name, value in options.fields.items() if value is not None}
    for extra in options.extras:
        body |= _extra_fields(extra)
    if tool_choice and (named := Request(body).named_tool) and named not in Request(body).tools:
        choices = ["auto", "none", "required", *Request(body).tools]
        raise StreamcheckError(f"--tool-choice {named} is not a tool: {suggest(named, choices)}")
    if not body["messages"]:
        raise StreamcheckError('give a PROMPT, or a request with "messages" in it')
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
        # Headers copied from another request describe its body, not ours.
        if found[1].lower() not in ("content-length", "transfer-encoding"):
            headers[found[1].lower()] = found[2]
    return headers
