"""Recognises the markers of a format that no known family has.

Formats borrow markers from one another: LFM2 ends a call as Kimi K2 does, and MiniMax M3 has
Qwen's `<tool_call>`. So a known marker proves no family if an unknown one stands beside it.
"""

import re
from collections.abc import Iterable

from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.reference.markdown_code import matches_outside_code

_SURE_SHAPE = re.compile(
    r"<[|｜][^\s<>|｜]{2,40}[|｜]>|</?[a-z]{2,12}:(?:think|tool_call)\w*>|◁/?\w+▷|\]<\]\w+\[>\["
)
"""Nothing but a marker looks like this."""
_POSSIBLE_SHAPE = re.compile(r"<[|/]?[A-Za-z][\w:-]{2,40}\|?>|\[/?[A-Z][A-Z_]{3,40}\]")
"""An answer may have such a tag too, in HTML or because the prompt asked for it."""

_CALL_WORDS = re.compile(r"tool|func|call|invoke|action|^\]<\]", re.IGNORECASE)
_REASONING_WORDS = re.compile(r"think|thought|reason", re.IGNORECASE)
_RESULT_WORDS = re.compile(r"response|result|output|available", re.IGNORECASE)
"""Known families have markers for a tool's result too, which a model may write by mistake."""


def looks_like_marker(token: str) -> bool:
    return bool(_SURE_SHAPE.fullmatch(token) or _POSSIBLE_SHAPE.fullmatch(token))


def delimits_reasoning_or_call(marker: str) -> bool:
    """Go by the words in the marker. `<|begin_of_box|>`, for example, says nothing of a format."""
    has_word = _CALL_WORDS.search(marker) or _REASONING_WORDS.search(marker)
    return bool(has_word) and not _RESULT_WORDS.search(marker)


def is_about_reasoning(marker: str) -> bool:
    return bool(_REASONING_WORDS.search(marker))


def unknown_among(tokens: Iterable[str], families: FamilyTable) -> list[str]:
    """Return those of these generated tokens that are markers, but of no known family."""
    # Building `families.all_markup` would slow each command's start, and most markers are found in
    # the first few families.
    markers = filter(looks_like_marker, tokens)
    return [each for each in markers if not any(each in family.all_markup for family in families)]


def sure_unknown_markers(text: str, families: FamilyTable) -> list[str]:
    """Return the unknown markers in a text whose tokens are not known."""
    return _unknown_matches(_SURE_SHAPE, text, families)


def likely_unknown_markers(text: str, families: FamilyTable) -> list[str]:
    """Also count the tags that could be ordinary text, if no known marker does their job."""
    has_known_marker = any(marker in text for marker in families.marker_tokens)
    possible = [
        marker
        for marker in _unknown_matches(_POSSIBLE_SHAPE, text, families)
        if delimits_reasoning_or_call(marker) and (not has_known_marker or "call" in marker.lower())
    ]
    return [*sure_unknown_markers(text, families), *possible]


def _unknown_matches(pattern: re.Pattern[str], text: str, families: FamilyTable) -> list[str]:
    found = dict.fromkeys(match[0] for match in matches_outside_code(pattern, text))
    return [marker for marker in found if marker not in families.all_markup]
