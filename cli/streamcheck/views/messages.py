"""Renders a request's messages and tools, for `replay --messages` and the debugger."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from rich.text import Text

from streamcheck.model.request import Request
from streamcheck.model.wording import count, shorten, visible
from streamcheck.traffic.digests import canonical_json
from streamcheck.traffic.messages import ChatMessage, messages_of
from streamcheck.views.console import Terminal
from streamcheck.wire.requests import dicts_in

_SHORT_LENGTH = 300
_MOST_MESSAGES = 40
LABEL_WIDTH = len("  1 assistant  ")
_NOT_SETTINGS = ("messages", "tools", "functions", "prompt", "stream")
_STYLES = {"reasoning": "blue", "call": "magenta", "result": "dim", "": ""}


class Entry(NamedTuple):
    """A message, a tool or the settings."""

    label: str
    parts: list[tuple[str, str]]
    """What each part is, such as "reasoning", and its text. Plain content has no such name."""


def entries_of(request: Request) -> list[Entry]:
    """Return the settings, the tools and the messages, in that order."""
    settings = {name: value for name, value in request.body.items() if name not in _NOT_SETTINGS}
    written = ", ".join(f"{name} {canonical_json(value)}" for name, value in settings.items())
    tools = [Entry("tool", [("", _signature(each))]) for each in dicts_in(request.items("tools"))]
    messages = messages_of(request)
    names = {call.id: call.name for each in messages for call in each.calls}
    return [
        *([Entry("settings", [("", written)])] if written else ()),
        *tools,
        *(Entry(f"{m.number:>3} {shorten(m.role, 10)}", list(_parts(m, names))) for m in messages),
    ]


def render_part(kind: str, text: str, length: int, *, with_size: bool = True) -> Text:
    """Render it on one line. If it is longer than `length`, its middle is left out."""
    size = (f" ({len(text):,} characters)", "dim") if with_size and len(text) > length else ""
    label = (f"{kind} ", "dim") if kind else ""
    return Text.assemble(label, (shorten(text, length), _STYLES.get(kind, "")), size)


def show_request(out: Terminal, request: Request, *, is_whole: bool) -> None:
    """Unless `is_whole`, a long text and a long history lose their middle."""
    entries = entries_of(request)
    if not entries:
        text = "not known: pass it with --request FILE"
        out.paragraph(text, "dim", prefix=Text("request ", "dim"))
        return
    message_count = len(messages_of(request))
    first_message = len(entries) - message_count
    hidden = range(first_message + 2, 0 if is_whole else len(entries) - _MOST_MESSAGES + 2)
    for index, (label, parts) in enumerate(entries):
        if index in hidden:
            if index == hidden.start:
                out.paragraph(f"… {count(len(hidden), 'message')}, which --all shows", "dim")
            continue
        for kind, text in parts:
            rendered = render_part(kind, text, len(text) if is_whole else _SHORT_LENGTH)
            out.paragraph(rendered, prefix=Text(visible(label).ljust(LABEL_WIDTH), "bold"))
            label = ""


def _parts(message: ChatMessage, names: dict[str | None, str]) -> Iterator[tuple[str, str]]:
    if message.reasoning:
        yield "reasoning", message.reasoning
    if message.is_result:
        name = names.get(message.call_id, "no call in this history") if message.call_id else ""
        yield f"from {shorten(name)}:" if name else "", message.content
    elif message.content or not (message.reasoning or message.calls or message.attachments):
        yield "" if message.content else "(empty)", message.content
    if message.attachments:
        yield "with", ", ".join(message.attachments)
    for call in message.calls:
        yield "call", f"{call.name} {call.arguments}"


def _signature(tool: dict[str, Any]) -> str:
    """Return, for example, `get_tide(port: string, days?: integer)  The next high tide`."""
    function = tool.get("function") or tool.get("custom")
    if not isinstance(function, dict):
        return canonical_json(tool)
    match function.get("parameters"):
        case {"properties": dict(properties), "required": list(required)}:
            pass
        case {"properties": dict(properties)}:
            required = []
        case _:
            properties, required = {}, []
    parameters = (
        f"{name}{'' if name in required else '?'}: {_type(each)}"
        for name, each in properties.items()
    )
    return f"{function.get('name')}({', '.join(parameters)})  {function.get('description') or ''}"


def _type(schema: object) -> str:
    match schema:
        case {"enum": list(values)}:
            return " | ".join(map(canonical_json, values))
        case {"type": "array", "items": items}:
            return f"[{_type(items)}]"
        case {"type": str(name)}:
            return name
        case {"type": list(names)}:
            return " | ".join(map(str, names))
        case {"anyOf": list(options)} | {"oneOf": list(options)}:
            return " | ".join(map(_type, options))
        case {"$ref": str(reference)}:
            return reference.rpartition("/")[2]
    return "any"
