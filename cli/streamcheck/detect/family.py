"""Detects a reply's family from its markers, its prompt, its tokenizer or the model's name."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from msgspec import Struct

from streamcheck.detect.markup import CallMatch, match_call, without_quoted_markup
from streamcheck.detect.unknown_markup import (
    delimits_reasoning_or_call,
    looks_like_marker,
    sure_unknown_markers,
    unknown_among,
)
from streamcheck.model.output import Output
from streamcheck.model.recovered import RecoveredTokens
from streamcheck.model.tokens import TokenTable
from streamcheck_parsers.boundary import Token
from streamcheck_parsers.family import Family
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.parser_config import normalize_name
from streamcheck_parsers.reference.markdown_code import matches_outside_code
from streamcheck_parsers.tags import pattern_for_any


class DetectedFamily(NamedTuple):
    family: Family | None
    reason: str
    """What it was detected from. This is `family_from` in the JSON."""
    is_given: bool = False
    """It was not detected, but follows from the server's parsers, which the user named."""

    @classmethod
    def given(cls, family: Family) -> "DetectedFamily":
        # "Set-up" means the parser config. These words are a public value of `family_from`.
        return cls(family, "the set-up given", is_given=True)


class _Score(NamedTuple):
    """How strongly one kind of clue points to a family."""

    points: int = 0
    reason: str = ""


class Clues(Struct, frozen=True, dict=True):
    """What is known about a reply. Each method scores one kind of clue for one family."""

    families: FamilyTable
    text: str
    added_tokens: Collection[str] | None = None
    """The added tokens that the model generated, if its token IDs are known."""
    prompt: str = ""
    vocabulary: Collection[str] = ()
    """All the added tokens of the tokenizer."""
    model: str = ""
    preferred: Collection[Family] = ()
    """The families of the parsers that the user named."""
    unknown_markers: Collection[str] = ()
    """Pieces of the text that are taken for markers, although they may be ordinary text."""

    @cached_property
    def _unquoted_text(self) -> str:
        return without_quoted_markup(self.text)

    @cached_property
    def _normalized_model(self) -> str:
        return normalize_name(self.model)

    @cached_property
    def _first_calls(self) -> dict[Family, CallMatch]:
        """The families in whose format the reply's first call starts."""
        text = self._unquoted_text
        if not any(prefix in text for prefix in _call_prefixes(self.families)):
            return {}
        found = {family: match_call(family, text) for family in self.families}
        first = min((match.start for match in found.values() if match), default=0)
        return {family: match for family, match in found.items() if match and match.start == first}

    @cached_property
    def _own_markup(self) -> str:
        """The reply up to its first call's arguments, in which any marker may be quoted."""
        end = max((match.arguments_start for match in self._first_calls.values()), default=None)
        return self._unquoted_text[:end]

    @cached_property
    def _markers_in_reply(self) -> Collection[str]:
        text = self._own_markup
        if self.added_tokens is not None:
            return [token for token in self.added_tokens if token in text]
        present = tuple(token for token in self.families.marker_tokens if token in text)
        return {found[0] for found in matches_outside_code(pattern_for_any(present), text)}

    @cached_property
    def marker_of_unknown_format(self) -> str | None:
        """A marker with which the reply delimits reasoning or a call, and that no family has."""
        if self.added_tokens is None:
            unknown = [*self.unknown_markers, *sure_unknown_markers(self.text, self.families)]
        else:
            unknown = unknown_among(self.added_tokens, self.families)
        markers = tuple(sorted(filter(delimits_reasoning_or_call, unknown)))
        found = matches_outside_code(pattern_for_any(markers), self._own_markup) if markers else ()
        return next((match[0] for match in found), None)

    @cached_property
    def has_unknown_markers(self) -> bool:
        tokens = (*(self.added_tokens or ()), *self.unknown_markers)
        return any(token not in self.families.all_tokens for token in tokens)

    def allows(self, family: Family) -> bool:
        """A family that needs its model's name is ruled out unless it, or its parser, is named."""
        if not family.needs_model_name:
            return True
        return family in self.preferred or self.by_model_name(family).points > 0

    def by_markers(self, family: Family) -> _Score:
        if not (markers := self._markers_in_reply):
            return _Score()
        # OLMo's `<think>` is several tokens, but is as much its marker as it is Qwen's.
        in_reasoning = (marker for each in family.reasoning[:1] for marker in each.markers)
        own = dict.fromkeys([*family.telling_marker_tokens, *in_reasoning])
        found = [t for t in own if t in markers and t not in family.ambiguous_markers]
        # Muse has gpt-oss's tokens, and only the words between them tell the two apart.
        starts = [each.start_marker for each in family.reasoning[:1] if found]
        found += [start for start in starts if start[0].isalpha() and start in self._own_markup]
        found = [token for token in found if token not in family.stop_tokens]
        return _Score(len(found), f"{found[0]} in the reply") if found else _Score()

    def by_call_format(self, family: Family) -> _Score:
        if match := self._first_calls.get(family):
            return _Score(match.score, f"a call in {match.format.names[0]}'s format")
        return _Score()

    def by_chat_template(self, family: Family) -> _Score:
        return _Score(1, "the chat template") if family is self.families.learned else _Score()

    def by_prompt(self, family: Family) -> _Score:
        if not self.prompt:
            return _Score()
        last_turn = family.last_turn(self.prompt)
        found = [token for token in family.telling_marker_tokens if token in last_turn][:1]
        # Many models use another family's turn markers, such as ChatML's, but not its other ones.
        has_tokens = not self.vocabulary or any(t in self.vocabulary for t in family.marker_tokens)
        if has_tokens and family.turn_start and family.turn_start in self.prompt:
            found.append(family.turn_start)
        return _Score(len(found), f"{found[-1]} in the prompt") if found else _Score()

    def by_named_parser(self, family: Family) -> _Score:
        return _Score(1, "the parser named") if family in self.preferred else _Score()

    def by_model_name(self, family: Family) -> _Score:
        lengths = [len(word) for word in family.model_names if word in self._normalized_model]
        return _Score(max(lengths), "the model's name") if lengths else _Score()

    def by_vocabulary(self, family: Family) -> _Score:
        if not self.vocabulary:
            return _Score()
        # Too many models have `<think>` for that to be a clue by itself.
        distinctive = {*family.marker_tokens} - {"<think>", "</think>"}
        has_all = distinctive and all(token in self.vocabulary for token in family.marker_tokens)
        return _Score(len(family.marker_tokens), "the tokenizer's markers") if has_all else _Score()


@lru_cache(maxsize=16)
def _call_prefixes(families: FamilyTable) -> frozenset[str]:
    """Return what calls start with. Most replies have none of these, and need no closer look."""
    formats = [each for family in families for each in family.calls]
    tags = (tag for f in formats for tag in (f.start_with_section, f.start_without_section))
    return frozenset(tag.prefix for tag in tags if tag.prefix not in ("", "[", "{"))


def detect_family(clues: Clues) -> DetectedFamily:
    """Narrow the families down by each kind of clue in turn, the most reliable first.

    A clue only chooses among the families that the earlier clues left. If no clue prefers any
    family, or if the reply has a marker of some other format, the family is unknown.
    """
    if clues.families.given:
        return DetectedFamily(clues.families.given, "--family")
    if marker := clues.marker_of_unknown_format:
        return DetectedFamily(None, f"{marker}, which is in no known format")
    direct = [clues.by_markers, clues.by_call_format, clues.by_chat_template]
    indirect = [clues.by_prompt, clues.by_named_parser, clues.by_model_name, clues.by_vocabulary]
    remaining = [family for family in clues.families.members if clues.allows(family)]
    reasons: list[str] = []
    for score in (*direct, *indirect):
        # If the reply has only markers of an unknown family, a prompt or a name would mislead.
        if score in indirect and clues.has_unknown_markers and not reasons:
            break
        scores = {family: score(family) for family in remaining}
        highest = max(points for points, _ in scores.values())
        best = [family for family in remaining if scores[family].points == highest]
        if highest and len(best) < len(remaining):
            remaining = best
            reasons.append(scores[best[0]].reason)
    if not reasons:
        return DetectedFamily(None, "the absence of known markers")
    return DetectedFamily(remaining[0], " and ".join(reasons[:2]))


def detect_family_of_reply(
    tokens: RecoveredTokens, outputs: Sequence[Output], model: str | None, families: FamilyTable
) -> DetectedFamily:
    """Detect the family from the generated tokens or, without those, from what was sent."""
    return detect_family(
        Clues(
            families,
            text=tokens.text or "\n".join(_sent_texts(outputs)),
            added_tokens=_generated_added_tokens(tokens, outputs),
            prompt=tokens.prompt.text or "",
            vocabulary=added_token_texts(tokens.table),
            model=model or "",
        )
    )


def is_marker_token(token: Token) -> bool:
    """A server's `/detokenize` does not say which tokens are added, so the shape counts too."""
    if token.added or (token.data or b"").lstrip().isalnum():  # Most of a vocabulary is words.
        return token.added
    return looks_like_marker(token.text) and delimits_reasoning_or_call(token.text)


def added_token_texts(table: TokenTable) -> set[str]:
    return {token.text for token in table.by_id.values() if token.added}


def _generated_added_tokens(tokens: RecoveredTokens, outputs: Sequence[Output]) -> set[str] | None:
    """Return None to have the text searched instead, as a marker can be split over tokens."""
    distinct = tokens.distinct
    if not distinct or any(token.data is None for token in distinct):
        return None
    added = {token.text for token in distinct if is_marker_token(token)}
    last = tokens.table[next(g.token_ids[-1] for g in reversed(tokens.generations) if g.token_ids)]
    is_stop_token = last.special or any(each.stop_token == last for each in tokens.generations)
    if outputs[0].deltas[-1].finish_reason and is_stop_token:
        added.discard(last.text)  # The stop token is not markup of the reply.
    return added or None


def _sent_texts(outputs: Sequence[Output]) -> Iterator[str]:
    for output in outputs:
        yield from (output.reasoning, output.content, *(call.name for call in output.calls))
