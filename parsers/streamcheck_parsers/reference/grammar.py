"""How the machine reads one reply: a set-up, narrowed by the request and the prompt."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from streamcheck_parsers.family import CallFormat, ReasoningFormat
from streamcheck_parsers.setups import Setup


@dataclass(frozen=True)
class Grammar:
    reasoning: ReasoningFormat | None = None
    calls: CallFormat | None = None
    """The calls that are parsed as calls."""
    ends_reasoning: CallFormat | None = None
    """The calls that end a reasoning which is never closed, whether parsed or not."""
    opened: bool = False
    """The reply starts inside the reasoning."""
    call_required: bool = False
    named_call: str | None = None
    quotes: bool = True
    """A marker quoted in Markdown code is text."""
    reopens: bool = False
    """Reasoning may open again after content."""


def named_tool(request: Mapping[str, Any]) -> str | None:
    """Return the function that the request's `tool_choice` names."""
    match request.get("tool_choice"):
        case {"function": {"name": str(name)}}:
            return name
    return None


def grammar_for(setup: Setup, request: Mapping[str, Any], prompt: str | None) -> Grammar:
    choice = request.get("tool_choice")
    family = setup.family
    return Grammar(
        reasoning=setup.reasoning,
        calls=None if choice == "none" else setup.calls,
        ends_reasoning=family.calls if family else None,
        opened=bool(family and prompt and family.opens_reasoning(prompt)),
        call_required=choice == "required",
        named_call=named_tool(request),
    )
