"""The request body, read leniently: a field of the wrong type counts as absent."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct, field

from streamcheck_parsers.reference.grammar import named_tool
from streamcheck_parsers.reference.schemas import tool_schemas


class Request(Struct, frozen=True):
    body: Mapping[str, Any] = field(default_factory=dict)
    """In the shape of chat completions, whatever the dialect."""
    known: bool = True
    """False for a saved stream that came without its request."""

    def with_fields(self, **fields: object) -> "Request":
        return Request({**self.body, **fields}, self.known)

    def is_set(self, name: str, value: bool) -> bool:
        """Say whether the field is present and is exactly this boolean."""
        return self.body.get(name) is value

    def number(self, name: str) -> int | None:
        """Read an integer field. Like the servers, it accepts 12.0 and "12" for 12."""
        try:
            return msgspec.convert(self.body.get(name), int | None, strict=False)
        except msgspec.ValidationError:
            return None

    def items(self, name: str) -> list[Any]:
        """Read a list field."""
        value = self.body.get(name)
        return value if isinstance(value, list) else []

    @property
    def stop_strings(self) -> list[str]:
        stop = self.body.get("stop")
        stops = [stop] if isinstance(stop, str) else self.items("stop")
        return [stop for stop in stops if isinstance(stop, str) and stop]

    @property
    def includes_stop(self) -> bool:
        """Whether it asks for the stop string in the output, in vLLM's words or in SGLang's."""
        return self.is_set("include_stop_str_in_output", True) or self.is_set("no_stop_trim", True)

    @property
    def max_tokens(self) -> int | None:
        return self.number("max_completion_tokens") or self.number("max_tokens")

    @property
    def wants_usage(self) -> bool:
        options = self.body.get("stream_options")
        return isinstance(options, dict) and options.get("include_usage") is True

    @property
    def tools(self) -> dict[str, Any]:
        """Each function's parameter schema, by the function's name."""
        return tool_schemas(self.body)

    @property
    def allows_calls(self) -> bool:
        """Whether it offers tools, and its `tool_choice` is not "none"."""
        return bool(self.tools) and self.body.get("tool_choice") != "none"

    @property
    def named_tool(self) -> str | None:
        """The function that `tool_choice` names."""
        return named_tool(self.body)

    @property
    def forces_call(self) -> bool:
        return self.body.get("tool_choice") == "required" or self.named_tool is not None

    @property
    def turns_thinking_off(self) -> bool:
        match self.body.get("chat_template_kwargs"):
            case {"enable_thinking": False} | {"thinking": False}:
                return True
        return self.body.get("reasoning_effort") == "none"

    @property
    def echoed_text(self) -> str:
        """The last message, if `echo` makes the server send it again before the reply."""
        match self.items("messages")[-1:]:
            case [{"content": str(content)}] if self.is_set("echo", True):
                return content
        return ""
