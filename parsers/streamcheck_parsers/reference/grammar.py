"""How the machine reads one reply: a set-up, narrowed by the request and the prompt."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache, cached_property
from typing import Any, NamedTuple

from streamcheck_parsers.formats import CallFormat, Json, JsonWithName, ReasoningFormat
from streamcheck_parsers.parser_config import ParserConfig
from streamcheck_parsers.reference.schemas import tool_schemas
from streamcheck_parsers.tags import Tag, finder

# What a server's own constraint makes of the reply under a named or a required tool choice.
_NAMED = CallFormat((), "{calls}", "{arguments}", Json())
_REQUIRED = (
    CallFormat((), "{calls}", "{arguments}", JsonWithName(), ",", shares_section=True, listed=True),
    CallFormat((), "{calls}", "{arguments}", JsonWithName()),
)
_tag = cache(Tag)


class Move(Enum):
    OPEN = auto()
    CLOSE = auto()
    FRAME = auto()
    CALL = auto()
    BARE_CALL = auto()
    """With no marker to vouch for it, it must name a tool that is offered."""
    END_CALL = auto()


class Option(NamedTuple):
    tag: Tag
    move: Move
    calls: CallFormat | None = None
    reasoning: ReasoningFormat | None = None


@dataclass(eq=False, repr=False)
class Options:
    """What may come next in text, and how to find the next place where any of it might."""

    each: tuple[Option, ...]
    finder: re.Pattern[str]


@dataclass(frozen=True, eq=False, repr=False)
class Grammar:
    reasoning: tuple[ReasoningFormat, ...] = ()
    calls: tuple[CallFormat, ...] = ()
    """The calls that are parsed as calls."""
    ends_reasoning: tuple[CallFormat, ...] = ()
    """The calls that end a reasoning which is never closed, whether parsed or not."""
    frames: tuple[str, ...] = ()
    tokens: tuple[str, ...] = ()
    schemas: Mapping[str, Any] = field(default_factory=dict)
    opened: bool = False
    """The reply starts inside the reasoning."""
    closed: bool = False
    """It starts just after the reasoning."""
    call_required: bool = False
    named_call: str | None = None
    quotes: bool = True
    """A marker quoted in Markdown code is text."""
    reopens: bool = False
    """Reasoning may open again after content."""
    unframed: bool = True
    """A call counts anywhere, even without its section's marker."""
    any_name: bool = False
    """A bare call may name a tool that is not offered."""

    def offers(self, name: str) -> bool:
        return self.any_name or not self.schemas or name in self.schemas

    def takes(self, option: Option, name: str | None) -> bool:
        """Say whether an option's tag counts, given the name in it."""
        if not (name and option.calls):
            return True
        vouched_for = option.move is not Move.BARE_CALL or self.offers(name)
        return vouched_for and not name.startswith(option.calls.reserved)

    @cached_property
    def openers(self) -> tuple[Option, ...]:
        return tuple(Option(each.opener, Move.OPEN, reasoning=each) for each in self.reasoning)

    @cached_property
    def at_answer(self) -> tuple[Option, ...]:
        forced = (_NAMED,) if self.named_call else _REQUIRED if self.call_required else ()
        options = [Option(each.unframed, Move.CALL, each) for each in forced if self.calls]
        for each in self.calls:
            if each.bare:
                move = Move.BARE_CALL if each.open else Move.CALL
                options.append(Option(each.unframed, move, each))
        return *options, *(option for option in self.openers if not _has_marker(option))

    @cached_property
    def in_content(self) -> Options:
        again = (o for o in self.openers if self.reopens or (o.reasoning and o.reasoning.repeats))
        return self._options(self.calls, *filter(_has_marker, again))

    @cached_property
    def in_reasoning(self) -> dict[ReasoningFormat, Options]:
        return {
            each: self._options(self.ends_reasoning, Option(each.closer, Move.CLOSE))
            for each in self.reasoning
        }

    def _options(self, calls: tuple[CallFormat, ...], *others: Option) -> Options:
        options = [
            Option(each.first, Move.CALL, each) for each in calls if each.open or not each.bare
        ]
        for each in calls if self.unframed else ():
            if each.open and each.unframed.lead.startswith("<"):
                options.append(Option(each.unframed, Move.CALL, each))
            elif each.bare and each.listed and self.schemas:
                options.append(Option(each.unframed, Move.BARE_CALL, each))
        options += [*others, *(Option(_tag(frame), Move.FRAME) for frame in self.frames)]
        return Options(tuple(options), finder(tuple(o.tag.lead[:3] for o in options), cut=True))


def _has_marker(option: Option) -> bool:
    return option.tag.lead.startswith(("<", "["))


def named_tool(request: Mapping[str, Any]) -> str | None:
    """Return the function that the request's `tool_choice` names."""
    match request.get("tool_choice"):
        case {"function": {"name": str(name)}}:
            return name
    return None


def grammar_for(setup: ParserConfig, request: Mapping[str, Any], prompt: str | None) -> Grammar:
    choice = request.get("tool_choice")
    family = setup.family
    return Grammar(
        reasoning=setup.reasoning,
        calls=() if choice == "none" else setup.calls,
        ends_reasoning=(setup.calls or family.calls) if family else (),
        frames=setup.frames,
        tokens=family.tokens if family else (),
        schemas=tool_schemas(request),
        opened=bool(family and prompt and family.opens_reasoning(prompt)),
        closed=bool(family and prompt and family.closes_reasoning(prompt)),
        call_required=choice == "required",
        named_call=named_tool(request),
    )
