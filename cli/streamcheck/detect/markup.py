"""Recognises a family's markup in a piece of text."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from streamcheck_parsers.family import Family
from streamcheck_parsers.formats import CallFormat
from streamcheck_parsers.reference.markdown_code import matches_outside_code
from streamcheck_parsers.tags import fill_template, pattern_for_any

_SCORE_FOR_SECTION_MARKER = 1000
# The quote comes before the test of what precedes it, so that the search can skip to each quote.
_QUOTED_STRING = re.compile(r"""(["'])(?<=[\s:=\[,({].)(?:(?!\1)[^\\\n]|\\.){0,4000}+\1(?!\w)""")


class CallMatch(NamedTuple):
    format: CallFormat
    score: int
    """Higher for a closer match, so that families with similar formats can be ranked."""
    start: int
    arguments_start: int


def match_call(family: Family, text: str) -> CallMatch | None:
    """Find which of the family's formats a tool call in the text starts in.

    The earliest call counts, as a later one may be quoted in its arguments. A call that has its
    section's marker scores highest. Next counts whether the call's header is spaced exactly as the
    chat template writes it.
    """
    best = None
    for call_format in family.calls:
        for found in _call_headers(call_format, text):
            header = fill_template(call_format.header_template, **found.groupdict())
            is_exact = header in text[found.start() : found.end() + 1]
            has_marker = found.re is call_format.start_with_section.pattern
            score = 1 + is_exact * len(header) + has_marker * _SCORE_FOR_SECTION_MARKER
            if not best or (-found.start(), score) > (-best.start, best.score):
                best = CallMatch(call_format, score, found.start(), found.end())
    return best


def without_quoted_markup(text: str) -> str:
    """Empty each quoted string that may have a marker in it, whether in JSON, Python or prose."""
    return _QUOTED_STRING.sub(lambda found: '""' if {*"<[◁"} & {*found[0]} else found[0], text)


def call_format_in(family: Family, text: str) -> CallFormat | None:
    match = match_call(family, text)
    return match.format if match else None


def _call_headers(call_format: CallFormat, text: str) -> Iterator[re.Match[str]]:
    """Yield the first call of each form. One with no marker could be any text, and is left out."""
    for tag in (call_format.start_with_section, call_format.start_without_section):
        has_marker = tag.prefix.startswith("<") or (
            call_format.section_start and tag is call_format.start_with_section
        )
        # Muse's `to=NAME<|message|>…` starts with a word, and has its markers after the name.
        has_marker = has_marker or bool(
            call_format.markers and not (call_format.section_start or call_format.allows_bare_calls)
        )
        if has_marker and tag.prefix in text:
            yield from islice(matches_outside_code(tag.pattern, text), 1)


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
