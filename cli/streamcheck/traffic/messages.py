"""Reads the messages of a request leniently, whichever client wrote them."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from streamcheck.model.request import Request
from streamcheck.wire.payloads import arguments_text, text_of
from streamcheck.wire.requests import dicts_in

_REASONING_FIELDS = ("reasoning", "reasoning_content", "thinking")
_TEXT_PARTS = (None, "text", "input_text", "output_text", "refusal", "thinking", "reasoning")


class Call(NamedTuple):
    id: str | None
    name: str
    arguments: str


class ChatMessage(NamedTuple):
    number: int
    """Its place in the request, counted from 1."""
    role: str
    content: str
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    call_id: str | None = None
    """For a tool's result, the call that it answers."""
    attachments: tuple[str, ...] = ()
    """The types of the content's parts that are not text, such as "image_url"."""

    @property
    def is_instruction(self) -> bool:
        return self.role in ("system", "developer")

    @property
    def is_result(self) -> bool:
        return self.role in ("tool", "function")


def messages_of(request: Request) -> list[ChatMessage]:
    numbered = enumerate(request.items("messages"), 1)
    return [_message(number, each) for number, each in numbered if isinstance(each, dict)]


def _message(number: int, fields: Mapping[str, Any]) -> ChatMessage:
    content, call_id = fields.get("content"), fields.get("tool_call_id")
    parts = dicts_in(content)
    reasoning = (text_of(fields.get(name)) for name in _REASONING_FIELDS)
    return ChatMessage(
        number,
        role=str(fields.get("role")),
        content=text_of(content) or text_of(fields.get("refusal")),
        reasoning=next(filter(None, reasoning), "") or text_of([p.get("thinking") for p in parts]),
        calls=tuple(_calls(fields)),
        call_id=call_id if isinstance(call_id, str) else None,
        attachments=tuple(str(p["type"]) for p in parts if p.get("type") not in _TEXT_PARTS),
    )


def _calls(fields: Mapping[str, Any]) -> Iterator[Call]:
    deprecated = {"function": fields.get("function_call")}
    for call in [*dicts_in(fields.get("tool_calls")), deprecated]:
        call_id = call.get("id") if isinstance(call.get("id"), str) else None
        match call:
            case {"function": dict(function)} | {"custom": dict(function)}:
                arguments = arguments_text(function.get("arguments", function.get("input")))
                yield Call(call_id, str(function.get("name") or ""), arguments)
