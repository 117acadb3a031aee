"""Finds markup in sent text alone, for streams whose tokens are not known."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from streamcheck.judge.evidence import Evidence
from streamcheck.model.reply import CHANNELS, Channel
from streamcheck_parsers.families import FAMILIES
from streamcheck_parsers.family import Family
from streamcheck_parsers.reference.quoting import Quoting

_BEFORE_WORD = frozenset(" \"'“‘([*_")
_AFTER_WORD = frozenset(" \"'”’)]*_,.:;?!")


class Sighting(NamedTuple):
    channel: Channel
    at: int
    marker: str
    in_prose: bool
    """It stands like a word in a sentence, so the model may well have meant it."""
    parsed: bool
    """The set-up should have taken it out."""


def families(evidence: Evidence) -> tuple[Family, ...]:
    return (evidence.setup.family,) if evidence.setup.family else FAMILIES


def special_tokens(evidence: Evidence) -> set[str]:
    known = {token for family in families(evidence) for token in family.special_tokens}
    return known | evidence.stream.tokens.special_texts()


def all_markers(evidence: Evidence) -> set[str]:
    markers = {marker for family in families(evidence) for marker in family.markers}
    return markers | special_tokens(evidence)


def pattern_of(markers: Iterable[str]) -> re.Pattern[str]:
    longest_first = sorted(filter(None, markers), key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first)))


def sightings(evidence: Evidence) -> Iterator[Sighting]:
    """Yield each whole marker in the reasoning and the content, unless it is quoted or drafted."""
    reply, setup = evidence.reply, evidence.setup
    pattern = pattern_of(all_markers(evidence))
    calls = {m for family in families(evidence) for m in (family.calls.open, family.calls.close)}
    parsed = set(setup.markers)
    if evidence.request.known and not evidence.request.invites_calls:
        parsed -= calls
    if not evidence.request.is_set("skip_special_tokens", False):
        parsed |= special_tokens(evidence)
    unfinished = evidence.cut or not reply.finished
    # A call in the reasoning was a draft if anything came after it, or still could have.
    drafts = bool(reply.content.strip() or reply.calls) or unfinished
    for channel in CHANNELS:
        text = reply.tracks[channel].text
        quoting, at = Quoting(), 0
        for found in pattern.finditer(text):
            quoting.feed(text[at : found.start()])
            at, marker = found.start(), found[0]
            # Code that never closes quotes nothing, unless the reply was cut inside it.
            in_code = quoting.in_code and (unfinished or quoting.closes_in(text, at))
            in_code = in_code or text.endswith("<code>", 0, at)
            if in_code or (channel == "reasoning" and drafts and marker in calls):
                continue
            before, after = text[at - 1 : at], text[found.end() : found.end() + 1]
            in_prose = before in _BEFORE_WORD and after in _AFTER_WORD
            yield Sighting(channel, at, marker, in_prose, marker in parsed)
