"""The request body, read leniently: a field of the wrong type counts as absent."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct, field

from streamcheck.model.json_output import JsonOutput, requested_json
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
        if (value := self.body.get(name)) is None:
            return None
        try:
            return msgspec.convert(value, int | None, strict=False)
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
    def allowed_tools(self) -> set[str] | None:
        """The only functions that `tool_choice` lets the model call, if it names any."""
        match self.body.get("tool_choice"):
            case {"allowed_tools": {"tools": list(tools)}}:
                return set(tool_schemas({"tools": tools}))
        return {self.named_tool} if self.named_tool else None

    @property
    def forces_call(self) -> bool:
        match self.body.get("tool_choice"):
            # "any" is Mistral's word for "required".
            case "required" | "any" | {"type": "custom"} | {"allowed_tools": {"mode": "required"}}:
                return True
        return self.named_tool is not None

    @property
    def json_output(self) -> JsonOutput | None:
        """The JSON that the content must be, if the request asks for JSON."""
        return requested_json(self.body)

    @property
    def hides_reasoning(self) -> bool:
        """Whether it asks for the reasoning to be left out, as vLLM, OpenRouter or Groq take it."""
        match self.body:
            case (
                {"include_reasoning": False}
                | {"reasoning": {"exclude": True}}
                | {"reasoning_format": "hidden"}
            ):
                return True
        return False

    @property
    def turns_thinking_off(self) -> bool:
        match self.body.get("chat_template_kwargs"):
            case {"enable_thinking": False} | {"thinking": False}:
                return True
        return self.body.get("reasoning_effort") == "none"

    def has_template_kwargs(self, wanted: Mapping[str, object]) -> bool:
        """Say whether `chat_template_kwargs` has all of these values, and there are any."""
        given = self.body.get("chat_template_kwargs")
        return isinstance(given, dict) and bool(wanted) and wanted.items() <= given.items()

    @property
    def instructions(self) -> str:
        """All that the model was told: every message but its own, the tools, and any prompt."""
        messages = [each for each in self.items("messages") if isinstance(each, dict)]
        told = [each.get("content") for each in messages if each.get("role") != "assistant"]
        told += map(self.body.get, ("tools", "prompt", "documents", "response_format"))
        return "\n".join(_strings_in(told))

    @property
    def prefill(self) -> str:
        """The start of the answer, if the last message is the assistant's own."""
        match self.items("messages")[-1:]:
            case [{"role": "assistant", "content": content}]:
                return message_text(content)
        return ""

    @property
    def echoed_text(self) -> str:
        """What `echo` makes the server send again before the reply.

        That is the prompt of a text completion. In chat it is the last message, unless that is
        the user's and the reply starts a turn of its own.
        """
        if not self.is_set("echo", True):
            return ""
        keeps_role = "prompt" in self.body or self.is_set("add_generation_prompt", False)
        match self.items("messages")[-1:]:
            case [{"content": content, **rest}] if keeps_role or rest.get("role") != "user":
                return message_text(content)
        return ""


def _strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(item)


def message_text(content: object) -> str:
    """Return the text of a message. vLLM joins a list of text parts with newlines."""
    match content:
        case str(text) | {"text": str(text)}:
            return text
        case [*parts]:
            return "\n".join(filter(None, map(message_text, parts)))
    return ""
