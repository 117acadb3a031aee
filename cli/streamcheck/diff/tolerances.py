"""The ways in which a correct parser may read a reply differently from the reference parser.

Formats are ambiguous at their edges, and the request or the prompt may be unknown. Each tolerance
names one such point. It changes the reference parser's grammar, and the diff keeps the change only
if that leaves fewer differences. So a server is never faulted for a defensible reading.
"""

from collections.abc import Callable
from dataclasses import replace

from msgspec import Struct

from streamcheck.model.output import Output
from streamcheck.model.request import Request
from streamcheck.model.steps import Steps
from streamcheck_parsers.family import Family
from streamcheck_parsers.parser_config import ParserConfig
from streamcheck_parsers.reference.grammar import Grammar


class Case(Struct, frozen=True):
    """The facts about one reply that decide which tolerances apply to it."""

    steps: Steps
    output: Output
    config: ParserConfig
    family: Family
    prompt: str | None

    @property
    def request(self) -> Request:
        return self.steps.request

    @property
    def text(self) -> str:
        return self.steps.generation.text

    @property
    def is_unfinished(self) -> bool:
        return self.steps.hit_token_limit or not self.output.finished

    @property
    def thinking_is_off(self) -> bool:
        if self.prompt is None:
            return self.request.turns_thinking_off or self.request.has_template_kwargs(
                self.family.thinking_off_kwargs
            )
        return self.family.closes_reasoning(self.prompt)

    @property
    def has_bare_calls(self) -> bool:
        """Whether a parsed call format lets the model leave out its marker, as Llama's does."""
        return any(each.bare_call_may_be_text for each in self.config.calls)


def starts_in_reasoning(grammar: Grammar, case: Case) -> Grammar | None:
    """The reply may start inside the reasoning without an opening marker.

    That is plausible if it closes the reasoning later, or if thinking is on and we cannot see the
    prompt or the end of the reply.
    """
    closes_it = any(each.end_marker in case.text for each in case.config.reasoning)
    cannot_tell = not case.thinking_is_off and (case.prompt is None or case.is_unfinished)
    applies = case.config.reasoning and (closes_it or cannot_tell)
    return replace(grammar, starts_in_reasoning=True) if applies else None


def reasoning_parser_is_bypassed(grammar: Grammar, case: Case) -> Grammar | None:
    """With thinking turned off, a parser may pass everything on as content, markers included."""
    applies = case.config.reasoning and case.thinking_is_off
    return replace(grammar, reasoning=()) if applies else None


def reasoning_reopens(grammar: Grammar, case: Case) -> Grammar | None:
    """An opening marker later in the reply may start the reasoning again."""
    applies = any(
        each.start_marker in case.text[len(each.start_marker) :] for each in case.config.reasoning
    )
    return replace(grammar, reasoning_can_reopen=True) if applies else None


def call_stays_in_reasoning(grammar: Grammar, case: Case) -> Grammar | None:
    """A call in reasoning that is never closed may be reasoning, and not a call.

    That is so if the reasoning could still have been closed, or if no call would be parsed anyway.
    """
    parses_calls = case.config.calls and case.request.allows_calls
    applies = case.config.reasoning and (case.is_unfinished or not parses_calls)
    return replace(grammar, calls_ending_reasoning=()) if applies else None


def calls_without_tools(grammar: Grammar, case: Case) -> Grammar | None:
    """If the request allows no calls, a server may parse one anyway or leave it as content."""
    no_calls = (case.request.known or case.has_bare_calls) and not case.request.allows_calls
    if not (case.config.calls and no_calls):
        return None
    return replace(grammar, calls=() if grammar.calls else case.config.calls)


def call_needs_section_marker(grammar: Grammar, case: Case) -> Grammar | None:
    """A call without its section's marker, such as a lone `<function=…>`, may be content."""
    return replace(grammar, section_marker_optional=False) if case.config.calls else None


def section_needs_a_call(grammar: Grammar, case: Case) -> Grammar | None:
    """A section that does not start with a call may be content, with its markers."""
    applies = any(each.ignores_text_in_section for each in case.config.calls)
    return replace(grammar, ignores_text_in_section=False) if applies else None


def frame_is_text(grammar: Grammar, case: Case) -> Grammar | None:
    """With no reasoning, a frame such as `<answer>` may be a tag that the prompt asked for."""
    frames = tuple(each for each in grammar.frames if each not in case.family.ambiguous_markers)
    applies = frames != grammar.frames and not case.output.reasoning
    return replace(grammar, frames=frames) if applies else None


def bare_call_names_any_tool(grammar: Grammar, case: Case) -> Grammar | None:
    """A call with no marker may count as a call even if the request does not offer its tool."""
    return replace(grammar, bare_calls_name_any_tool=True) if case.has_bare_calls else None


def tool_choice_was_required(grammar: Grammar, case: Case) -> Grammar | None:
    """An unknown request may have required a call, which the model then writes as plain JSON."""
    applies = case.output.calls and not case.request.known
    return replace(grammar, call_required=True) if applies else None


def tool_choice_named_the_tool(grammar: Grammar, case: Case) -> Grammar | None:
    """An unknown request may have named the tool, so that the model wrote only the arguments."""
    applies = case.output.calls and not case.request.known
    return replace(grammar, named_tool=case.output.calls[0].name) if applies else None


def markers_count_inside_code(grammar: Grammar, case: Case) -> Grammar | None:
    """A parser may act on a marker inside Markdown code. Most know nothing of Markdown."""
    has_code = "`" in case.text or "~~~" in case.text
    return replace(grammar, ignores_markers_in_code=False) if has_code else None


Tolerance = Callable[[Grammar, Case], Grammar | None]
"""Returns the changed grammar, or None if the tolerance does not apply to this reply."""

TOLERANCES: tuple[Tolerance, ...] = (
    starts_in_reasoning,
    reasoning_parser_is_bypassed,
    reasoning_reopens,
    call_stays_in_reasoning,
    calls_without_tools,
    call_needs_section_marker,
    section_needs_a_call,
    frame_is_text,
    bare_call_names_any_tool,
    tool_choice_was_required,
    tool_choice_named_the_tool,
    markers_count_inside_code,
)
"""They are tried once each, in this order, and each builds on those that were kept before it."""
