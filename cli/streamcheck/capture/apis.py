"""The endpoints that stream: where each is, what its request calls things, and its key."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from streamcheck.errors import StreamcheckError

_Function = Mapping[str, Any]
"""What a chat-completions tool holds under "function"."""

MODES = ("auto", "none", "required")
"""The tool choices that name no tool."""


@dataclass(frozen=True)
class Api:
    dialect: str
    path: str
    """Under the base URL, or beside its `/v1` if it starts with a slash."""
    prompt_field: str
    fields: Mapping[str, str]
    """Where each option goes, as a dotted path. An option that is not here cannot be carried."""
    tool: Callable[[_Function], object] = lambda function: {
        "type": "function",
        "function": function,
    }
    tool_choice: Callable[[str], object] = str
    defaults: Mapping[str, object] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    url_variable: str = "OPENAI_BASE_URL"
    keys: Mapping[str, str] = field(
        default_factory=lambda: {"OPENAI_API_KEY": "authorization: Bearer"}
    )
    """Each variable that may hold a key, and the start of the header that carries it."""


def _same(*names: str, under: str = "") -> dict[str, str]:
    return {name: under + name for name in names}


def _named(how: Callable[[str], object]) -> Callable[[str], object]:
    return lambda choice: choice if choice in MODES else how(choice)


def _messages_tool(function: _Function) -> object:
    rest = {name: value for name, value in function.items() if name != "parameters"}
    return {**rest, "input_schema": function.get("parameters", {"type": "object"})}


def _messages_choice(choice: str) -> object:
    if choice in MODES:
        return {"type": "any" if choice == "required" else choice}
    return {"type": "tool", "name": choice}


_SAMPLING = ("stop", "temperature", "top_p", "top_k", "seed")
_OLLAMA_FIELDS = {
    "model": "model",
    "max_tokens": "options.num_predict",
    **_same(*_SAMPLING, under="options."),
}

CHAT = Api(
    "chat",
    "chat/completions",
    "messages",
    _same("model", "tools", "tool_choice", "max_tokens", "n", *_SAMPLING) | {"system": "messages"},
    tool_choice=_named(lambda name: {"type": "function", "function": {"name": name}}),
)
COMPLETIONS = Api(
    "completions", "completions", "prompt", _same("model", "max_tokens", "n", *_SAMPLING)
)
RESPONSES = Api(
    "responses",
    "responses",
    "input",
    _same("model", "tools", "tool_choice", "temperature", "top_p")
    | {"system": "instructions", "max_tokens": "max_output_tokens"},
    tool=lambda function: {"type": "function", **function},
    tool_choice=_named(lambda name: {"type": "function", "name": name}),
)
MESSAGES = Api(
    "messages",
    "messages",
    "messages",
    _same("model", "system", "tools", "tool_choice", "max_tokens", "temperature", "top_p", "top_k")
    | {"stop": "stop_sequences"},
    tool=_messages_tool,
    tool_choice=_messages_choice,
    defaults={"max_tokens": 2048},  # It is required, and a server refuses one past its context.
    headers={"anthropic-version": "2023-06-01"},
    url_variable="ANTHROPIC_BASE_URL",
    keys={"ANTHROPIC_API_KEY": "x-api-key:", "ANTHROPIC_AUTH_TOKEN": "authorization: Bearer"},
)
OLLAMA = Api(
    "ollama",
    "/api/chat",
    "messages",
    _OLLAMA_FIELDS | {"system": "messages", "tools": "tools"},
    url_variable="OLLAMA_HOST",
    keys={"OLLAMA_API_KEY": "authorization: Bearer"},
)
OLLAMA_GENERATE = replace(
    OLLAMA, path="/api/generate", prompt_field="prompt", fields=_OLLAMA_FIELDS | _same("system")
)
APIS = (CHAT, COMPLETIONS, RESPONSES, MESSAGES, OLLAMA, OLLAMA_GENERATE)


def api_at(path: str) -> Api | None:
    """Return the API whose endpoint ends this path."""
    return next(
        (api for api in APIS if path.rstrip("/").endswith(f"/{api.path.lstrip('/')}")), None
    )


def api_named(dialect: str, body: Mapping[str, Any]) -> Api:
    """Ollama has two endpoints, and the body says which it is for."""
    named = [api for api in APIS if api.dialect == dialect]
    if not named:
        raise StreamcheckError(f"the dialect {dialect!r} needs a newer release")
    return next((api for api in named if api.prompt_field in body), named[0])


def dialect_of_request(body: Mapping[str, Any]) -> str | None:
    """Return the dialect that a request is in, if it has a field that no other dialect has."""
    if body.keys() & {"options", "think", "keep_alive"}:
        return "ollama"
    if "messages" not in body:
        return "responses" if "input" in body else "completions" if "prompt" in body else None
    match body:
        case (
            {"system": _}
            | {"stop_sequences": _}
            | {"tools": [{"input_schema": _}, *_]}
            | {"tool_choice": {"type": "auto" | "any" | "tool"}}
        ):
            return "messages"
    return None
