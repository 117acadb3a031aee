"""Finds markup that leaked into an earlier reply, and that the client has since sent back."""

from typing import NamedTuple

from streamcheck.model.request import Request, message_text
from streamcheck_parsers.family import Family
from streamcheck_parsers.reference.markdown_code import matches_outside_code
from streamcheck_parsers.tags import pattern_for_any

_SHORTEST_TAIL = 3


class LeakInHistory(NamedTuple):
    position: int
    """The message's place in the request, counted from 1."""
    markup: str
    was_parsed: bool
    """That message has reasoning in a field of its own, so the server has a reasoning parser."""


def find_leak(request: Request, family: Family | None) -> LeakInHistory | None:
    """Return the first of the assistant's earlier messages that has a marker in its text.

    A whole block of reasoning at the start of the content does not count. That is how a model
    writes it, and chat templates expect to get it back in that form.
    """
    if not family:
        return None
    messages = request.items("messages")[:-1]  # The last may be a prefill.
    for position, each in enumerate(messages, 1):
        if isinstance(each, dict) and each.get("role") == "assistant":
            given = each.get("reasoning") or each.get("reasoning_content")
            reasoning = given if isinstance(given, str) else ""
            content = message_text(each.get("content"))
            if not reasoning:
                content = _without_reasoning_block(content, family)
            if markup := _markup_in(reasoning, content, family):
                return LeakInHistory(position, markup, was_parsed=bool(reasoning))
    return None


def _without_reasoning_block(content: str, family: Family) -> str:
    for each in family.reasoning:
        prompt_opens_it = each.start_marker in (family.thinking_on_suffix or "")
        if each.end_marker in content and (prompt_opens_it or each.start_marker in content):
            return content.partition(each.end_marker)[2]
    return content


def _markup_in(reasoning: str, content: str, family: Family) -> str | None:
    closers = [each.end_marker for each in family.reasoning]
    openers = [each.start_marker for each in family.reasoning]
    calls = [marker for each in family.calls for marker in (each.section_start, each.section_end)]
    # Reasoning may well draft a call, so only its own markers count there.
    for text, markers in ((content, [*closers, *openers, *calls]), (reasoning, closers + openers)):
        if wanted := tuple(marker for marker in markers if len(marker) > 1 and marker in text):
            for found in matches_outside_code(pattern_for_any(wanted), text):
                if not text[: found.start()].endswith(" "):  # In a sentence, it is only mentioned.
                    return found[0]
    tails = (each[n:] for each in closers for n in range(1, len(each) - _SHORTEST_TAIL + 1))
    return next(filter(content.lstrip().startswith, tails), None) if reasoning else None
