"""Searches the sent text for markers, for when there is no diff to say where they came from."""

import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import groupby
from typing import Literal, NamedTuple

from streamcheck.model.finding import Channel, Finding
from streamcheck.rules.evidence import Evidence
from streamcheck.rules.unasked_tags import is_mentioned
from streamcheck_parsers.family import Family
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.reference.markdown_code import matches_outside_code
from streamcheck_parsers.tags import is_only_words, pattern_for_any

MarkerUse = Literal["reasoning", "calls", "turn"]
"""What a marker delimits: the reasoning, a tool call, or a whole turn of the conversation."""

_BEFORE_WORD = frozenset(" \"'“‘([*_")
_AFTER_WORD = frozenset(" \"'”’)]*_,.:;?!")
_MARKERS_OF_UNKNOWN_FAMILIES = (
    r"<[|｜]/?[\w▁:]{2,40}[|｜]>|<(?:start|end)_(?:of_turn|function_call)>"
    r"|</?\w{2,12}:(?:think|tool_call)>|◁/?\w{2,40}▷|<pad>|<asr_text>|<unused\d+>"
    r"|</?(?:TOOLCALL|tool_calls|tool_response|\w{2,12}_tool_call)>"
)
_HTML_STRIKETHROUGH = "<s>"
"""Mistral's first token is also an HTML tag. So it proves nothing, and nor does `</s>` after it."""


class MarkerMatch(NamedTuple):
    channel: Channel
    at: int
    marker: str
    use: MarkerUse | None
    """None if it is in no known family, and only has the shape of a marker."""
    family: Family | None
    in_sentence: bool
    """It stands like a word in a sentence, so the model may well have meant it as text."""
    has_parser: bool
    """One of the sender's parsers should have removed it."""


def marker_of(finding: Finding) -> str | None:
    """Return the marker that a finding is about, which every rule quotes as `$marker`."""
    marker = dict(finding.description.quoted).get("marker")
    return marker if isinstance(marker, str) else None


def possible_families(evidence: Evidence) -> tuple[Family, ...]:
    """Return the reply's family if it is known, and otherwise all of them."""
    return (evidence.config.family,) if evidence.config.family else evidence.families.members


def pattern_for(markers: Iterable[str]) -> re.Pattern[str]:
    return pattern_for_any(tuple(sorted(markers)))


def own_markup_pattern(evidence: Evidence) -> re.Pattern[str]:
    """Match the markers that the sender's parsers consume, and the special tokens."""
    return pattern_for(evidence.special_tokens.union(evidence.config.markers))


@lru_cache(maxsize=64)
def any_markup_pattern(
    families: FamilyTable, special_tokens: frozenset[str] = frozenset()
) -> re.Pattern[str]:
    """Match the markup of any family, also where DeepSeek's ｜ has become | on the way."""
    markup = families.unambiguous_markup - {_HTML_STRIKETHROUGH, ""} | special_tokens
    # Hundreds of markers have only a few beginnings. Grouping them saves trying each at every `<`.
    longest_first = sorted(markup, key=lambda marker: (marker[:2], -len(marker), marker))
    known = [
        f"{re.escape(start)}(?:{'|'.join(re.escape(marker[2:]) for marker in group)})"
        for start, group in groupby(longest_first, key=lambda marker: marker[:2])
    ]
    words_in_fullwidth_bars = {
        re.escape(t.strip("｜")) for f in families for t in f.marker_tokens if t.startswith("｜")
    }
    mangled = [rf"</?[|｜]+{word}[|｜]+" for word in sorted(words_in_fullwidth_bars)]
    return re.compile("|".join([*known, *mangled, _MARKERS_OF_UNKNOWN_FAMILIES]))


def use_of(family: Family, marker: str) -> MarkerUse | None:
    if any(marker in each.markers for each in family.reasoning) or marker in family.frame_markers:
        return "reasoning"
    if marker in family.markers or marker in family.marker_tokens:
        return "calls"
    return "turn" if marker in family.chat_template_tokens else None


def find_markers(evidence: Evidence) -> Iterator[MarkerMatch]:
    """Yield each whole marker in the reasoning and the content.

    Left out are markers in Markdown code, calls that the reasoning only drafts, and tags such as
    `</function>` that could be ordinary text or that the prompt asks for.
    """
    output, config, request = evidence.output, evidence.config, evidence.request
    is_parsed: dict[MarkerUse | None, bool] = {
        "reasoning": bool(config.reasoning),
        "calls": bool(config.calls) and (request.allows_calls or not request.known),
        "turn": not request.is_set("skip_special_tokens", False),
    }
    # A call in the reasoning was only a draft if anything came after it, or still could have.
    calls_are_drafts = bool(output.content.strip() or output.calls) or evidence.is_incomplete
    ambiguous = config.family.ambiguous_markers if config.family else ()
    ambiguous = tuple(marker for marker in ambiguous if not is_only_words(marker))
    is_asked_for = cache(lambda marker: is_mentioned(marker, request))
    own_markers = evidence.tokenizer_special_tokens.union(ambiguous)
    pattern = any_markup_pattern(evidence.families, own_markers)
    identify = cache(lambda marker: _identify(evidence, marker))
    for channel, sent in output.channels.items():
        text = sent.text
        has_strikethrough = _HTML_STRIKETHROUGH in text
        for found in matches_outside_code(pattern, text, truncated=evidence.is_incomplete):
            at, marker = found.start(), found[0]
            family, use = identify(marker)
            if (use is None or marker in ambiguous) and is_asked_for(marker):
                continue
            is_own = bool(family) and family is config.family and marker in config.markers
            if family and use == "calls" and not family.has_marker_token_in(marker):
                prefixes = (each.start_without_section.prefix for each in family.calls)
                starts_call = marker.startswith(tuple(filter(None, prefixes)))
                if not (starts_call or output.calls or (is_own and request.allows_calls)):
                    continue
                is_own = is_own and starts_call
            if channel == "reasoning" and use == "calls" and calls_are_drafts:
                continue
            if marker == "</s>" and has_strikethrough:
                continue
            before, after = text[at - 1 : at], text[found.end() : found.end() + 1]
            in_sentence = before in _BEFORE_WORD and after in _AFTER_WORD
            # Another family's stop token could be the model's own text, unless it has a bar in it.
            is_token = "|" in marker or "｜" in marker or marker in evidence.special_tokens
            has_parser = is_parsed.get(use, False) and (is_own or (use == "turn" and is_token))
            yield MarkerMatch(channel, at, marker, use, family, in_sentence, has_parser)


def _identify(evidence: Evidence, marker: str) -> tuple[Family | None, MarkerUse | None]:
    """Return the family that a marker belongs to, the reply's own if possible, and its use."""
    possible, own = possible_families(evidence), evidence.config.family
    is_special = marker in evidence.tokenizer_special_tokens
    if is_special and not any(marker in family.marker_tokens for family in possible):
        return None, "turn"
    is_stop_token = any(marker in family.stop_tokens for family in evidence.families)
    if is_stop_token and not (own and marker in own.marker_tokens):
        return None, "turn"
    uses = ((family, use_of(family, marker)) for family in (*possible, *evidence.families))
    return next(((family, use) for family, use in uses if use), (None, None))
