"""Finds markup in sent text alone, for streams whose tokens are not known."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Literal, NamedTuple

from streamcheck.judge.evidence import Evidence
from streamcheck.model.reply import CHANNELS, Channel
from streamcheck_parsers.families import FAMILIES
from streamcheck_parsers.family import Family
from streamcheck_parsers.reference.quoting import unquoted
from streamcheck_parsers.tags import finder

Purpose = Literal["reasoning", "calls", "turn"]

_BEFORE_WORD = frozenset(" \"'“‘([*_")
_AFTER_WORD = frozenset(" \"'”’)]*_,.:;?!")
_OF_OTHER_FAMILIES = (
    r"<[|｜][\w▁]{2,40}[|｜]>|<(?:start|end)_(?:of_turn|function_call)>"
    r"|</?\w{2,12}:(?:think|tool_call)>|◁/?think▷|<pad>|<unused\d+>"
    r"|</?(?:TOOLCALL|tool_calls|tool_response|\w{2,12}_tool_call)>"
)
_STRUCK_OUT = "<s>"  # In HTML. So it tells nothing, and neither does a `</s>` after it.


class Sighting(NamedTuple):
    channel: Channel
    at: int
    marker: str
    purpose: Purpose | None
    """What it belongs to. None if it only has the shape of a marker."""
    family: Family | None
    in_prose: bool
    """It stands like a word in a sentence, so the model may well have meant it."""
    parsed: bool
    """The set-up should have taken it out."""


def families(evidence: Evidence) -> tuple[Family, ...]:
    return (evidence.setup.family,) if evidence.setup.family else FAMILIES


def special_tokens(evidence: Evidence) -> set[str]:
    family = evidence.setup.family
    return {*(family.turn_tokens if family else ()), *evidence.stream.tokens.special_texts()}


def pattern_of(markers: Iterable[str]) -> re.Pattern[str]:
    return finder(tuple(sorted(markers)))


def purpose_of(family: Family, marker: str) -> Purpose | None:
    if any(marker in form.markers for form in family.reasoning) or marker in family.frame_markers:
        return "reasoning"
    if marker in family.markers or marker in family.tokens:
        return "calls"
    return "turn" if marker in family.turn_tokens else None


@cache
def any_markup(special: frozenset[str] = frozenset()) -> re.Pattern[str]:
    """Match the markup of any family, also where a wide bar has been mangled on the way."""
    known = {m for f in FAMILIES for m in (*f.markers, *f.tokens, *f.turn_tokens)} - {_STRUCK_OUT}
    bars = {re.escape(t.strip("｜")) for f in FAMILIES for t in f.tokens if t.startswith("｜")}
    mangled = "|".join(rf"</?[|｜]+{word}[|｜]+" for word in sorted(bars))
    return re.compile(f"{pattern_of(known | special).pattern}|{mangled}|{_OF_OTHER_FAMILIES}")


def _owner(evidence: Evidence, marker: str) -> tuple[Family | None, Purpose | None]:
    if marker in evidence.stream.tokens.special_texts() and not any(
        marker in family.tokens for family in families(evidence)
    ):
        return None, "turn"
    own = evidence.setup.family
    if any(marker in family.turn_ends for family in FAMILIES) and not (
        own and marker in own.tokens
    ):
        return None, "turn"
    owners = ((family, purpose_of(family, marker)) for family in (*families(evidence), *FAMILIES))
    return next(((family, purpose) for family, purpose in owners if purpose), (None, None))


def sightings(evidence: Evidence) -> list[Sighting]:
    """Return each whole marker in the reasoning and the content, unless it is quoted or drafted."""
    return list(_sightings(evidence))


def _sightings(evidence: Evidence) -> Iterator[Sighting]:
    reply, setup, request = evidence.reply, evidence.setup, evidence.request
    parsed: dict[Purpose | None, bool] = {
        "reasoning": bool(setup.reasoning),
        "calls": bool(setup.calls) and (request.invites_calls or not request.known),
        "turn": not request.is_set("skip_special_tokens", False),
    }
    unfinished = evidence.cut or not reply.finished
    # A call in the reasoning was a draft if anything came after it, or still could have.
    drafts = bool(reply.content.strip() or reply.calls) or unfinished
    pattern = any_markup(evidence.stream.tokens.special_texts())
    specials = special_tokens(evidence)
    owners = cache(lambda marker: _owner(evidence, marker))
    for channel in CHANNELS:
        text = reply.tracks[channel].text
        struck_out = _STRUCK_OUT in text
        for found in unquoted(pattern, text, cut=unfinished):
            at, marker = found.start(), found[0]
            family, purpose = owners(marker)
            is_own = family is setup.family and bool(family) and marker in setup.markers
            if family and purpose == "calls" and not family.holds_token(marker):
                starts_call = any(
                    marker.startswith(form.unframed.lead or "\0") for form in family.calls
                )
                if not (starts_call or reply.calls or (is_own and request.invites_calls)):
                    continue
                is_own = is_own and starts_call
            if (channel == "reasoning" and drafts and purpose == "calls") or (
                marker == "</s>" and struck_out
            ):
                continue
            before, after = text[at - 1 : at], text[found.end() : found.end() + 1]
            in_prose = before in _BEFORE_WORD and after in _AFTER_WORD
            # With no bar in it, a token of some other family may as well be the model's text.
            is_token = bool({"|", "｜"} & set(marker)) or marker in specials
            is_parsed = parsed.get(purpose, False) and (is_own or (purpose == "turn" and is_token))
            yield Sighting(channel, at, marker, purpose, family, in_prose, is_parsed)
