"""The rules by which the labeller reads one reply: which tags count where, and what each does.

`grammar_for` makes them from the parser config, the request and the prompt. The diff's tolerances
then change single fields, to try the other ways in which a correct parser may read the reply.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache, cached_property
from typing import Any, NamedTuple

from streamcheck_parsers.formats import CallFormat, Json, JsonWithName, ReasoningFormat
from streamcheck_parsers.parser_config import ParserConfig
from streamcheck_parsers.reference.schemas import tool_schemas
from streamcheck_parsers.tags import Tag, as_template, is_only_words, pattern_for_any

# If `tool_choice` names a tool or is "required", a server may constrain the model to plain JSON.
# That is a list of calls, or else the arguments alone for a named tool and one call for "required".
_NAMED_TOOL_FORMAT = CallFormat(
    names=(), section_template="{calls}", call_template="{arguments}", syntax=Json()
)
_REQUIRED_CALL_FORMATS = (
    CallFormat(
        names=(),
        section_template="{calls}",
        call_template="{arguments}",
        syntax=JsonWithName(),
        separator=",",
        calls_share_section=True,
        calls_in_brackets=True,
    ),
    CallFormat(
        names=(), section_template="{calls}", call_template="{arguments}", syntax=JsonWithName()
    ),
)
_cached_tag = cache(Tag)


class Action(Enum):
    """What the labeller does when it meets a tag."""

    START_REASONING = auto()
    END_REASONING = auto()
    SKIP_FRAME = auto()
    START_CALL = auto()
    START_BARE_CALL = auto()
    """Start a call that has no marker. It could be text, so it must name a tool of the request."""
    END_CALL = auto()
    ADD_EMPTY_CALL = auto()
    """The tag is a whole call that has no arguments."""
    START_SECTION = auto()
    """Start a section whose marker is not directly followed by a call."""


class Transition(NamedTuple):
    """A tag that may come next, and its effect."""

    tag: Tag
    action: Action
    call_format: CallFormat | None = None
    """Set for the actions that start or end a call."""
    reasoning_format: ReasoningFormat | None = None
    """Set for `START_REASONING`."""


@dataclass(eq=False, repr=False)  # As a tuple, it would show in a trace as the parser's state.
class TextTransitions:
    """The transitions that can interrupt running text, which is reasoning or content."""

    transitions: tuple[Transition, ...]
    """In order of priority."""
    possible_start: re.Pattern[str]
    """Finds the next place where one of their tags may start, so that other text is skipped."""


@dataclass(frozen=True, eq=False, repr=False)
class Grammar:
    reasoning: tuple[ReasoningFormat, ...] = ()
    """The formats that are parsed as reasoning."""
    calls: tuple[CallFormat, ...] = ()
    """The formats that are parsed as calls."""
    calls_ending_reasoning: tuple[CallFormat, ...] = ()
    """A call in one of these formats ends reasoning that is never closed.

    That holds even with no tool parser. The call is then content.
    """
    frames: tuple[str, ...] = ()
    marker_tokens: tuple[str, ...] = ()
    tool_schemas: Mapping[str, Any] = field(default_factory=dict)
    """The parameter schema of each tool in the request, by the tool's name."""
    starts_in_reasoning: bool = False
    """The prompt opened the reasoning, so the reply needs no start marker."""
    starts_after_reasoning: bool = False
    """The prompt closed the reasoning, so whitespace at the start of the reply is trimmed."""
    call_required: bool = False
    """`tool_choice` is "required"."""
    named_tool: str | None = None
    """The tool that `tool_choice` names."""
    ignores_markers_in_code: bool = True
    """A marker inside Markdown code is text."""
    reasoning_can_reopen: bool = False
    """A start marker after some content starts the reasoning again."""
    section_marker_optional: bool = True
    """A call counts anywhere in the text without its section's marker, as a lone `<function=f>`."""
    bare_calls_name_any_tool: bool = False
    """A bare call counts even if the request does not have its tool."""
    ignores_text_in_section: bool = True
    """In the formats that allow it, a section is markup even if it does not start with a call."""

    def allows_bare_call_to(self, name: str) -> bool:
        return self.bare_calls_name_any_tool or not self.tool_schemas or name in self.tool_schemas

    def allows(self, transition: Transition, tool_name: str | None) -> bool:
        """Return whether a tag that has matched counts, given the tool's name in it, if any."""
        if not (tool_name and transition.call_format):
            return True
        if transition.action is Action.START_BARE_CALL and not self.allows_bare_call_to(tool_name):
            return False
        return not tool_name.startswith(transition.call_format.builtin_tool_prefixes)

    @cached_property
    def reasoning_starts(self) -> tuple[Transition, ...]:
        return tuple(
            Transition(each.start_tag, Action.START_REASONING, reasoning_format=each)
            for each in self.reasoning
        )

    @cached_property
    def at_answer_start(self) -> tuple[Transition, ...]:
        """The transitions whose tags have no marker, and so count only where an answer starts."""
        transitions = [
            Transition(each.start_without_section, Action.START_CALL, each)
            for each in self._tool_choice_formats()
        ]
        transitions += [each for each in self._frames if _is_word(each)]
        for each in self.calls:
            if each.allows_bare_calls:
                action = Action.START_BARE_CALL if each.bare_call_may_be_text else Action.START_CALL
                transitions += empty_calls(
                    each, () if each.section_start else each.first_empty_calls
                )
                transitions.append(Transition(each.start_without_section, action, each))
        transitions += [each for each in self.reasoning_starts if not _starts_with_marker(each)]
        return tuple(transitions)

    @cached_property
    def in_content(self) -> TextTransitions:
        reopenings = [
            start
            for start, each in zip(self.reasoning_starts, self.reasoning, strict=True)
            if (self.reasoning_can_reopen or each.can_repeat) and _starts_with_marker(start)
        ]
        return self._in_text(self.calls, *reopenings)

    @cached_property
    def in_reasoning(self) -> dict[ReasoningFormat, TextTransitions]:
        """The transitions inside reasoning, by the format in which the reasoning was opened."""
        calls = self.calls_ending_reasoning
        return {
            each: self._in_text(calls, Transition(each.end_tag, Action.END_REASONING))
            for each in self.reasoning
        }

    @cached_property
    def _frames(self) -> list[Transition]:
        return [Transition(_cached_tag(frame), Action.SKIP_FRAME) for frame in self.frames]

    def _tool_choice_formats(self) -> tuple[CallFormat, ...]:
        if not self.calls:
            return ()
        if self.named_tool:
            return _NAMED_TOOL_FORMAT, _REQUIRED_CALL_FORMATS[0]
        return _REQUIRED_CALL_FORMATS if self.call_required else ()

    def _in_text(self, calls: tuple[CallFormat, ...], *others: Transition) -> TextTransitions:
        """Return the starts of these calls, then the other transitions, and then the frames."""
        transitions = []
        for each in calls:
            if each.section_start or not each.allows_bare_calls:
                transitions += empty_calls(each, each.first_empty_calls)
                transitions += self._call_start(each.start_with_section, each)
            if each.ignores_text_in_section and self.ignores_text_in_section and self.calls:
                tag = _cached_tag(as_template(each.section_start))
                transitions.append(Transition(tag, Action.START_SECTION, each))
        if self.section_marker_optional:
            for each in calls:
                tag = each.start_without_section
                if each.section_start and tag.prefix.startswith("<"):
                    transitions += self._call_start(tag, each)
                elif each.allows_bare_calls and each.calls_in_brackets and self.tool_schemas:
                    transitions.append(Transition(tag, Action.START_BARE_CALL, each))
        transitions += others
        transitions += [each for each in self._frames if not _is_word(each)]
        first_characters = tuple(each.tag.prefix[:3] for each in transitions)
        return TextTransitions(tuple(transitions), pattern_for_any(first_characters, partial=True))

    def _call_start(self, tag: Tag, call_format: CallFormat) -> list[Transition]:
        """`<{name}>` matches any HTML element too, so it must name a tool of the request."""
        if not tag.template.startswith("<{name}"):
            return [Transition(tag, Action.START_CALL, call_format)]
        return [Transition(tag, Action.START_BARE_CALL, call_format)] if self.tool_schemas else []


def empty_calls(call_format: CallFormat, tags: Iterable[Tag]) -> list[Transition]:
    return [Transition(tag, Action.ADD_EMPTY_CALL, call_format) for tag in tags]


def _is_word(transition: Transition) -> bool:
    return is_only_words(transition.tag.template)


def _starts_with_marker(transition: Transition) -> bool:
    return transition.tag.prefix.startswith(("<", "["))


def named_tool(request: Mapping[str, Any]) -> str | None:
    """Return the function that the request's `tool_choice` names."""
    match request.get("tool_choice"):
        case {"function": {"name": str(name)}}:
            return name
    return None


def _asks_for_json(request: Mapping[str, Any]) -> bool:
    match request.get("response_format"):
        case {"type": "json_object" | "json_schema"}:
            return True
    return False


def grammar_for(config: ParserConfig, request: Mapping[str, Any], prompt: str | None) -> Grammar:
    tool_choice = request.get("tool_choice")
    family = config.family
    # JSON that the request asks for may well have a "name", which does not make it a bare call.
    is_json = _asks_for_json(request) and not request.get("tools")
    return Grammar(
        reasoning=config.reasoning,
        calls=() if tool_choice == "none" or is_json else config.calls,
        calls_ending_reasoning=(config.calls or family.calls) if family else (),
        frames=config.frames,
        marker_tokens=family.marker_tokens if family else (),
        tool_schemas=tool_schemas(request),
        starts_in_reasoning=bool(family and prompt and family.opens_reasoning(prompt)),
        starts_after_reasoning=bool(family and prompt and family.closes_reasoning(prompt)),
        call_required=tool_choice == "required",
        named_tool=named_tool(request),
    )
