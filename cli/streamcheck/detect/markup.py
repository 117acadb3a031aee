"""Recognises a family's markup in a piece of text."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from streamcheck_parsers.family import Family
from streamcheck_parsers.formats import CallFormat
from streamcheck_parsers.reference.markdown_code import matches_outside_code
from streamcheck_parsers.tags import fill_template, pattern_for_any

_SCORE_FOR_SECTION_MARKER = 1000


class CallMatch(NamedTuple):
    format: CallFormat
    score: int
    """Higher for a closer match, so that families with similar formats can be ranked."""


def match_call(family: Family, text: str) -> CallMatch | None:
    """Find which of the family's formats a tool call in the text starts in.

    A call that has its section's marker scores highest. Next counts whether the call's header is
    spaced exactly as the chat template writes it.
    """
    best = None
    for call_format in family.calls:
        if found := next(_call_headers(call_format, text), None):
            header = fill_template(call_format.header_template, **found.groupdict())
            is_exact = header in text[found.start() : found.end() + 1]
            has_marker = found.re is call_format.start_with_section.pattern
            score = 1 + is_exact * len(header) + has_marker * _SCORE_FOR_SECTION_MARKER
            if not best or score > best.score:
                best = CallMatch(call_format, score)
    return best


def call_format_in(family: Family, text: str) -> CallFormat | None:
    match = match_call(family, text)
    return match.format if match else None


def _call_headers(call_format: CallFormat, text: str) -> Iterator[re.Match[str]]:
    """Yield the starts of calls. One with no marker at all could be any text, and is left out."""
    for tag in (call_format.start_with_section, call_format.start_without_section):
        has_marker = tag.prefix.startswith("<") or (
            call_format.section_start and tag is call_format.start_with_section
        )
        if has_marker and tag.prefix in text:
            yield from matches_outside_code(tag.pattern, text)


def opener_in_prompt(family: Family, text: str) -> str | None:
    """Return the marker that the prompt must have ended with to open the reasoning.

    That is so if the text closes the reasoning without having opened it. Otherwise it is None.
    """
    for reasoning in family.reasoning:
        first = next(
            matches_outside_code(
                pattern_for_any((reasoning.start_marker, reasoning.end_marker)), text
            ),
            None,
        )
        if first and first[0] == reasoning.end_marker and not reasoning.can_repeat:
            return reasoning.start_marker
    return None
