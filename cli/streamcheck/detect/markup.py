"""Recognises a family's markup in a piece of text."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from streamcheck_parsers.family import Family
from streamcheck_parsers.formats import CallFormat
from streamcheck_parsers.reference.quoting import unquoted
from streamcheck_parsers.tags import finder, write

_SCORE_FOR_SECTION_MARKER = 1000


class CallMatch(NamedTuple):
    format: CallFormat
    score: int
    """Higher for a closer match, so that families with similar formats can be ranked."""


def match_call(family: Family, text: str) -> CallMatch | None:
    """Find which of the family's formats a tool call in the text starts in.

    A call that has its section's marker scores highest. Next counts whether the call's head is
    spaced exactly as the chat template writes it.
    """
    best = None
    for call_format in family.calls:
        if found := next(_call_heads(call_format, text), None):
            head = write(call_format.head, **found.groupdict())
            is_exact = head in text[found.start() : found.end() + 1]
            has_marker = found.re is call_format.first.whole
            score = 1 + is_exact * len(head) + has_marker * _SCORE_FOR_SECTION_MARKER
            if not best or score > best.score:
                best = CallMatch(call_format, score)
    return best


def call_format_in(family: Family, text: str) -> CallFormat | None:
    match = match_call(family, text)
    return match.format if match else None


def _call_heads(call_format: CallFormat, text: str) -> Iterator[re.Match[str]]:
    """Yield the starts of calls. One with no marker at all could be any text, and is left out."""
    for tag in (call_format.first, call_format.unframed):
        has_marker = tag.lead.startswith("<") or (call_format.open and tag is call_format.first)
        if has_marker and tag.lead in text:
            yield from unquoted(tag.whole, text)


def opener_in_prompt(family: Family, text: str) -> str | None:
    """Return the marker that the prompt must have ended with to open the reasoning.

    That is so if the text closes the reasoning without having opened it. Otherwise it is None.
    """
    for reasoning in family.reasoning:
        first = next(unquoted(finder((reasoning.open, reasoning.close)), text), None)
        if first and first[0] == reasoning.close and not reasoning.repeats:
            return reasoning.open
    return None
