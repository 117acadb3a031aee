"""Builds the request from the command line."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from streamcheck.capture.apis import MODES, Api
from streamcheck.errors import StreamcheckError
from streamcheck.sources.files import STDIN, parse_json, read_utf8
from streamcheck_parsers.names import suggest

_JSON_STRING = re.compile(rb'"([^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"')
_STORED_INPUT = {"prompt", "previous_response_id", "conversation"}
_HEADER = re.compile(r"\s*([\w-]+)\s*:\s*([ -~]*?)\s*", re.ASCII)


@dataclass(frozen=True)
class BodyOptions:
    """Options override a given body, and `extras` override both."""

    api: Api
    values: Mapping[str, Any]
    """Each option that was given, as chat completions would name it."""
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
    api = options.api
    body = {**api.defaults, **given}
    if api.prompt_field == "messages" and not isinstance(body.get("messages", []), list):
        raise StreamcheckError('"messages" must be a list')
    for name, value in options.values.items():
        _set_option(body, api, name, value)
    if prompt is not None:
        body[api.prompt_field] = _with_prompt(body.get(api.prompt_field), prompt, api)
    for extra in options.extras:
        body |= _extra_fields(extra)
    choices = [*MODES, *_tool_names(body)]
    if (choice := options.values.get("tool_choice", "auto")) not in choices:
        raise StreamcheckError(f"--tool-choice {choice} is not a tool: {suggest(choice, choices)}")
    is_stored = api.dialect == "responses" and body.keys() & _STORED_INPUT
    if not (body.get(api.prompt_field) or is_stored):
        raise StreamcheckError(
            f'give a PROMPT, or a request with "{api.prompt_field}" in it, '
            f"as the {api.dialect} API needs (see --api)"
        )
    checked: dict[str, Any] = parse_json(json.dumps(body).encode(), "the request")
    return checked


def _set_option(body: dict[str, Any], api: Api, name: str, value: Any) -> None:
    if name not in api.fields:
        flag = "-n" if name == "n" else f"--{name.replace('_', '-')}"
        raise StreamcheckError(
            f"a request to {api.path} has no place for {flag}: "
            "if your server has a field of its own for it, set that with --extra"
        )
    outer, _, place = api.fields[name].rpartition(".")
    if name == "tools":
        value = [api.tool(tool["function"]) for tool in value]
    elif name == "tool_choice":
        value = api.tool_choice(value)
    elif name == "max_tokens" and "max_completion_tokens" in body:  # That one would win.
        place = "max_completion_tokens"
    elif place == "messages":
        messages = body.get(place, [])
        others = [m for m in messages if not (isinstance(m, dict) and m.get("role") == "system")]
        value = [{"role": "system", "content": value}, *others]
    if outer:
        within = body.get(outer)
        body[outer] = {**(within if isinstance(within, dict) else {}), place: value}
    else:
        body[place] = value


def _with_prompt(earlier: object, prompt: str, api: Api) -> object:
    if api.prompt_field == "prompt":
        return prompt
    if isinstance(earlier, str):  # Responses takes a lone message as plain text.
        earlier = [{"role": "user", "content": earlier}]
    return [*(earlier if isinstance(earlier, list) else ()), {"role": "user", "content": prompt}]


def _tool_names(body: Mapping[str, Any]) -> Iterator[str]:
    tools = body.get("tools")
    for tool in tools if isinstance(tools, list) else ():
        match tool:
            case {"function": {"name": str(name)}} | {"name": str(name)}:
                yield name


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


def build_headers(lines: Sequence[str], api: Api) -> dict[str, str]:
    """Only this API's own keys are read. The messages never repeat a value, which may be one."""
    headers = dict(api.headers)
    for variable, start in api.keys.items():
        if key := os.environ.get(variable, "").strip():
            if not (found := _HEADER.fullmatch(f"{start} {key}")):
                raise StreamcheckError(f"{variable} has a character that no header can carry")
            headers[found[1]] = found[2]
    for line in lines:
        if not (found := _HEADER.fullmatch(line)):
            raise StreamcheckError("--header takes 'Name: value', in ASCII")
        # Headers copied from another request describe its body, not ours.
        if found[1].lower() not in ("content-length", "transfer-encoding"):
            headers[found[1].lower()] = found[2]
    return headers
