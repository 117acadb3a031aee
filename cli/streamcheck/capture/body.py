"""Builds a request's body and headers from `capture`'s options."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from streamcheck.capture.apis import TOOL_CHOICE_MODES, Api
from streamcheck.errors import StreamcheckError
from streamcheck.sources.files import STDIN, parse_json, read_utf8
from streamcheck_parsers.names import suggest

_JSON_STRING = re.compile(rb'"([^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"')
_STORED_INPUT_FIELDS = {"prompt", "previous_response_id", "conversation"}
"""Responses fields that refer to input which is stored on the server."""
_HEADER = re.compile(r"\s*([\w-]+)\s*:\s*([ -~]*?)\s*", re.ASCII)


@dataclass(frozen=True)
class BodyOptions:
    """The options that set request fields. They override the fields of `--request`."""

    api: Api
    values: Mapping[str, Any]
    """The value of each option that the user passed, under its chat-completions name."""
    extras: Sequence[str]
    """The `--extra` arguments, which override everything else."""


def read_prompt(prompt: str | None) -> str | None:
    return read_utf8(STDIN).decode().rstrip("\r\n") if prompt == STDIN else prompt


def read_prompts(
    name: str, base: Mapping[str, Any], options: BodyOptions
) -> dict[int, dict[str, Any]]:
    """Read a `--prompts` file, and return a request body for each line, by line number.

    A line is a prompt in plain text, a prompt as a JSON string, or a request as a JSON object.
    """
    bodies = {}
    for number, line in enumerate(map(bytes.strip, read_utf8(name).splitlines()), 1):
        try:
            if "\ufffd".encode() in line:
                raise StreamcheckError("it is not UTF-8: save the file in that encoding")
            if re.match(rb"\[\s*\{", line):
                raise StreamcheckError('a list of messages must be written as {"messages": […]}')
            if line.startswith(b"{"):
                request = parse_json(line, "it starts with {, so it is read as a request")
                bodies[number] = build_body(None, {**base, **request}, options)
            elif line:
                prompt = json.loads(line) if _JSON_STRING.fullmatch(line) else line.decode()
                bodies[number] = build_body(prompt, base, options)
        except StreamcheckError as error:
            raise StreamcheckError(f"{name}, line {number}: {error}") from error
    if not bodies:
        raise StreamcheckError(f"{name}: it has no prompts: put one on each line")
    return bodies


def build_body(prompt: str | None, base: Mapping[str, Any], options: BodyOptions) -> dict[str, Any]:
    """Return the body `base` with the options applied, and the prompt added to its messages."""
    api = options.api
    body = {**api.default_body, **base}
    if api.prompt_field == "messages" and not isinstance(body.get("messages", []), list):
        raise StreamcheckError('"messages" must be a list')
    for name, value in options.values.items():
        _set_option(body, api, name, value)
    if prompt is not None:
        body[api.prompt_field] = _with_prompt(body.get(api.prompt_field), prompt, api)
    for extra in options.extras:
        body |= _extra_fields(extra)
    choices = [*TOOL_CHOICE_MODES, *_tool_names(body)]
    if (choice := options.values.get("tool_choice", "auto")) not in choices:
        raise StreamcheckError(f"--tool-choice {choice} is not a tool: {suggest(choice, choices)}")
    has_stored_input = api.dialect == "responses" and body.keys() & _STORED_INPUT_FIELDS
    if not (body.get(api.prompt_field) or has_stored_input):
        raise StreamcheckError(
            f'give a PROMPT, or a request with "{api.prompt_field}" in it, '
            f"as the {api.dialect} API needs (see --api)"
        )
    # The round trip rejects text that cannot be sent, such as a lone surrogate in an argument.
    checked: dict[str, Any] = parse_json(json.dumps(body).encode(), "the request")
    return checked


def _set_option(body: dict[str, Any], api: Api, name: str, value: Any) -> None:
    if name not in api.option_fields:
        flag = "-n" if name == "n" else f"--{name.replace('_', '-')}"
        raise StreamcheckError(
            f"a request to {api.path} has no field for {flag}: "
            "if your server has a non-standard field for it, set that with --extra"
        )
    parent, _, field = api.option_fields[name].rpartition(".")
    if name == "stop":
        value = [text for text in value if text]  # `--stop ''` asks for no stop string.
    elif name == "tools":
        value = [api.convert_tool(tool["function"]) for tool in value]
    elif name == "tool_choice":
        value = api.convert_tool_choice(value)
    elif name == "max_tokens" and "max_completion_tokens" in body:
        # Servers prefer this field to `max_tokens`, so the option has to replace it.
        field = "max_completion_tokens"
    elif field == "messages":
        messages = body.get(field, [])
        others = [m for m in messages if not (isinstance(m, dict) and m.get("role") == "system")]
        value = [{"role": "system", "content": value}, *others]
    if parent:
        siblings = body.get(parent)
        body[parent] = dict(siblings) if isinstance(siblings, dict) else {}
    fields = body[parent] if parent else body
    fields[field] = value
    if name == "stop" and not value:
        del fields[field]


def _with_prompt(existing: object, prompt: str, api: Api) -> object:
    if api.prompt_field == "prompt":
        return prompt
    if isinstance(existing, str):  # In Responses, a plain string stands for one user message.
        existing = [{"role": "user", "content": existing}]
    return [*(existing if isinstance(existing, list) else ()), {"role": "user", "content": prompt}]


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
    """Return the API's own headers, its key from the environment, and the `--header` lines.

    No other API's key is read. Errors never quote a header's value, since it may be a key.
    """
    headers = dict(api.headers)
    for variable, prefix in api.key_variables.items():
        if key := os.environ.get(variable, "").strip():
            if not (found := _HEADER.fullmatch(f"{prefix} {key}")):
                raise StreamcheckError(
                    f"{variable} has a character that is not allowed in a header"
                )
            headers[found[1]] = found[2]
    for line in lines:
        if not (found := _HEADER.fullmatch(line)):
            raise StreamcheckError("--header takes 'Name: value', in ASCII")
        # If these two were copied from another request, they describe that request's body.
        if found[1].lower() not in ("content-length", "transfer-encoding"):
            headers[found[1].lower()] = found[2]
    return headers
