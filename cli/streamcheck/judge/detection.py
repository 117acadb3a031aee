"""Tells a reply's family from its markers, its prompt, its tokenizer or the model's name."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from streamcheck.model.reply import Reply
from streamcheck.model.stream import Stream
from streamcheck_parsers.families import FAMILIES
from streamcheck_parsers.family import Family
from streamcheck_parsers.formats import CallFormat
from streamcheck_parsers.reference.quoting import unquoted
from streamcheck_parsers.setups import plain_name
from streamcheck_parsers.tags import finder, write


class Detected(NamedTuple):
    family: Family | None
    why: str


Sign = tuple[int, str]
"""How strongly something speaks for a family, and what it is."""
_NOTHING: Sign = 0, ""
_FRAMED = 1000


@dataclass
class Clues:
    text: str
    tokens: Collection[str] | None = None
    """The reply's added tokens, if those are known."""
    prompt: str = ""
    vocabulary: Collection[str] = ()
    model: str = ""
    preferred: Collection[Family] = ()
    """The families of the parsers that the user named."""

    @cached_property
    def _markers(self) -> Collection[str]:
        if self.tokens is not None:
            return self.tokens
        present = tuple({t for family in FAMILIES for t in family.tokens if t in self.text})
        return {found[0] for found in unquoted(finder(present), self.text)}

    def markers(self, family: Family) -> Sign:
        found = [t for t in family.tokens if t in self._markers and t not in family.turn_ends]
        return (len(found), f"{found[0]} in the reply") if found else _NOTHING

    def call(self, family: Family) -> Sign:
        _, sign = written_call(family, self.text)
        return sign

    def turn(self, family: Family) -> Sign:
        last = family.last_turn(self.prompt)
        markers = [token for token in family.tokens if token in last]
        # Many makers have taken over another's turns, but not its markers.
        fits = not self.vocabulary or any(token in self.vocabulary for token in family.tokens)
        found = markers[:1] + [family.turn_start] * (fits and family.turn_start in self.prompt)
        return (len(found), f"{found[-1]} in the prompt") if found else _NOTHING

    def name(self, family: Family) -> Sign:
        lengths = [len(word) for word in family.model_names if word in plain_name(self.model)]
        return (max(lengths), "the model's name") if lengths else _NOTHING

    def tokenizer(self, family: Family) -> Sign:
        has_all = all(token in self.vocabulary for token in family.tokens)
        return (len(family.tokens), "the tokenizer's markers") if has_all else _NOTHING

    def choice(self, family: Family) -> Sign:
        return (1, "the parser named") if family in self.preferred else _NOTHING


def written_call(family: Family, text: str) -> tuple[CallFormat | None, Sign]:
    """Find the format in which the text starts a call. Its section counts, then its spacing."""
    best: tuple[CallFormat | None, Sign] = None, _NOTHING
    for form in family.calls:
        for found in _heads(form, text):
            head = write(form.head, **found.groupdict())
            exact = head in text[found.start() : found.end() + 1]
            framed = found.re is form.first.whole
            if (score := 1 + exact * len(head) + framed * _FRAMED) > best[1][0]:
                best = form, (score, f"a call in {form.names[0]}'s format")
            break
    return best


def _heads(form: CallFormat, text: str) -> Iterator[re.Match[str]]:
    for tag in (form.first, form.unframed):
        has_marker = tag.lead.startswith("<") or (form.open and tag is form.first)
        if has_marker and tag.lead in text:
            yield from unquoted(tag.whole, text)


def detect(clues: Clues) -> Detected:
    """Each kind of sign, the surest first, narrows down what the earlier ones have left."""
    signs: list[Callable[[Family], Sign]] = [clues.markers, clues.call, clues.turn]
    # With markers of some other family in the reply, a name or a tokenizer would mislead.
    known = {token for family in FAMILIES for token in (*family.tokens, *family.turn_tokens)}
    foreign = any(token not in known for token in clues.tokens or ())
    left: Sequence[Family] = FAMILIES
    reasons: list[str] = []
    for sign in (*signs, clues.choice, clues.name, clues.tokenizer):
        if foreign and not reasons and sign not in signs[:2]:
            break
        found = {family: sign(family) for family in left}
        score = max(score for score, _ in found.values())
        best = [family for family in left if found[family][0] == score]
        if score and len(best) < len(left):
            left = best
            reasons.append(found[best[0]][1])
    if not reasons:
        return Detected(None, "the absence of known markers")
    return Detected(left[0], " and ".join(reasons[:2]))


def infer_family(stream: Stream, replies: Sequence[Reply]) -> Detected:
    if stream.written_as:
        name, why = stream.written_as
        return Detected(next(family for family in FAMILIES if family.name == name), why)
    table, ids = stream.tokens, stream.output_ids
    vocabulary = {i: token.text for i, token in table.by_id.items() if token.added}
    clues = Clues(
        stream.generated or "\n".join(_sent(replies)),
        prompt=stream.prompt or "",
        vocabulary=set(vocabulary.values()),
        model=stream.model or "",
    )
    if ids and not table.unknown(ids):
        last = stream.choices[min(stream.choices)][-1]
        ending = ids[-1:] if last.finish_reason else []
        added = {vocabulary[i] for i in vocabulary.keys() & ids}
        # A tokenizer may spell even a known marker in several tokens.
        clues.tokens = added - {table[i].text for i in ending if table[i].special} or None
    return detect(clues)


def _sent(replies: Sequence[Reply]) -> Iterator[str]:
    for reply in replies:
        yield from (reply.reasoning, reply.content, *(call.name for call in reply.calls))


def guess_prompt_ending(family: Family, text: str) -> str | None:
    """Return how the prompt ended if this reply shows that it opened the reasoning."""
    for form in family.reasoning:
        first = next(unquoted(finder((form.open, form.close)), text), None)
        if first and first[0] == form.close and not form.repeats:
            return form.open
    return None
