"""The streaming APIs: each one's endpoint, request fields and environment variables.

`capture`'s options are named as in chat completions. An `Api` translates them for its endpoint.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from streamcheck.errors import StreamcheckError

_Function = Mapping[str, Any]
"""The "function" object of a chat-completions tool."""

TOOL_CHOICE_MODES = ("auto", "none", "required")
"""The values of `--tool-choice` that are not a tool's name."""


@dataclass(frozen=True)
class Api:
    dialect: str
    path: str
    """The endpoint, in the format that `Address.url_for` takes."""
    prompt_field: str
    option_fields: Mapping[str, str]
    """For each option that the API supports, its request field. A dot means a nested field."""
    convert_tool: Callable[[_Function], object] = lambda function: {
        "type": "function",
        "function": function,
    }
    convert_tool_choice: Callable[[str], object] = str
    default_body: Mapping[str, object] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    url_variable: str = "OPENAI_BASE_URL"
    key_variables: Mapping[str, str] = field(
        default_factory=lambda: {"OPENAI_API_KEY": "authorization: Bearer"}
    )
    """For each environment variable that may hold an API key, the header text before the key."""


def _same_names(*options: str, prefix: str = "") -> dict[str, str]:
    """Return the `option_fields` of options whose request field has the option's own name."""
    return {option: prefix + option for option in options}


def _openai_tool_choice(convert_name: Callable[[str], object]) -> Callable[[str], object]:
    """OpenAI's APIs take a mode as a plain string, and differ only in how they name a tool."""
    return lambda choice: choice if choice in TOOL_CHOICE_MODES else convert_name(choice)


def _messages_tool(function: _Function) -> object:
    rest = {name: value for name, value in function.items() if name != "parameters"}
    return {**rest, "input_schema": function.get("parameters", {"type": "object"})}


def _messages_tool_choice(choice: str) -> object:
    if choice in TOOL_CHOICE_MODES:
        return {"type": "any" if choice == "required" else choice}
    return {"type": "tool", "name": choice}


_SAMPLING = ("stop", "temperature", "top_p", "top_k", "seed")
_OLLAMA_FIELDS = {
    "model": "model",
    "max_tokens": "options.num_predict",
    **_same_names(*_SAMPLING, prefix="options."),
}

CHAT = Api(
    dialect="chat",
    path="chat/completions",
    prompt_field="messages",
    option_fields={
        **_same_names("model", "tools", "tool_choice", "max_tokens", "n", *_SAMPLING),
        "system": "messages",
    },
    convert_tool_choice=_openai_tool_choice(
        lambda name: {"type": "function", "function": {"name": name}}
    ),
)
COMPLETIONS = Api(
    dialect="completions",
    path="completions",
    prompt_field="prompt",
    option_fields=_same_names("model", "max_tokens", "n", *_SAMPLING),
)
RESPONSES = Api(
    dialect="responses",
    path="responses",
    prompt_field="input",
    option_fields={
        **_same_names("model", "tools", "tool_choice", "temperature", "top_p"),
        "system": "instructions",
        "max_tokens": "max_output_tokens",
    },
    convert_tool=lambda function: {"type": "function", **function},
    convert_tool_choice=_openai_tool_choice(lambda name: {"type": "function", "name": name}),
)
MESSAGES = Api(
    dialect="messages",
    path="messages",
    prompt_field="messages",
    option_fields={
        **_same_names("model", "system", "tools", "tool_choice"),
        **_same_names("max_tokens", "temperature", "top_p", "top_k"),
        "stop": "stop_sequences",
    },
    convert_tool=_messages_tool,
    convert_tool_choice=_messages_tool_choice,
    # The field is required. It is kept small, since servers refuse more than their context length.
    default_body={"max_tokens": 2048},
    headers={"anthropic-version": "2023-06-01"},
    url_variable="ANTHROPIC_BASE_URL",
    key_variables={
        "ANTHROPIC_API_KEY": "x-api-key:",
        "ANTHROPIC_AUTH_TOKEN": "authorization: Bearer",
    },
)
OLLAMA = Api(
    dialect="ollama",
    path="/api/chat",
    prompt_field="messages",
    option_fields=_OLLAMA_FIELDS | {"system": "messages", "tools": "tools"},
    url_variable="OLLAMA_HOST",
    key_variables={"OLLAMA_API_KEY": "authorization: Bearer"},
)
OLLAMA_GENERATE = replace(
    OLLAMA,
    path="/api/generate",
    prompt_field="prompt",
    option_fields=_OLLAMA_FIELDS | _same_names("system"),
)
APIS = (CHAT, COMPLETIONS, RESPONSES, MESSAGES, OLLAMA, OLLAMA_GENERATE)


def api_for_path(path: str) -> Api | None:
    """Return the API whose endpoint this URL path ends in."""
    return next(
        (api for api in APIS if path.rstrip("/").endswith(f"/{api.path.lstrip('/')}")), None
    )


def api_for_dialect(dialect: str, body: Mapping[str, Any]) -> Api:
    """Return a dialect's API. Ollama has two, and the body's prompt field decides between them."""
    candidates = [api for api in APIS if api.dialect == dialect]
    if not candidates:
        raise StreamcheckError(f"the dialect {dialect!r} needs a newer release of streamcheck")
    return next((api for api in candidates if api.prompt_field in body), candidates[0])


def dialect_of_request(body: Mapping[str, Any]) -> str | None:
    """Return the dialect that a request is in, if it has a field that no other dialect has."""
    if body.keys() & {"options", "think", "keep_alive"}:
        return "ollama"
    if "messages" not in body:
        if "input" in body:
            return "responses"
        return "completions" if "prompt" in body else None
    match body:
        case (
            {"system": _}
            | {"stop_sequences": _}
            | {"tools": [{"input_schema": _}, *_]}
            | {"tool_choice": {"type": "auto" | "any" | "tool"}}
        ):
            return "messages"
    return None
