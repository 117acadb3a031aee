"""Says what each character of the generated text is, by the reference parser's reading."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from enum import Enum, auto
from functools import cached_property
from itertools import filterfalse
from typing import NamedTuple

from streamcheck.judge.generation import Generation
from streamcheck.model.reply import Channel
from streamcheck.model.request import Request
from streamcheck_parsers.family import Family
from streamcheck_parsers.reference.grammar import Grammar
from streamcheck_parsers.reference.machine import Machine
from streamcheck_parsers.reference.pieces import Kind
from streamcheck_parsers.reference.quoting import Quoting, is_indented, is_word
from streamcheck_parsers.tags import finder


class Role(Enum):
    TEXT = auto()
    """Must reach the client, in its channel."""
    MARKER = auto()
    """Must not: a marker that frames the reply, or the stop token."""
    CALL = auto()
    STOPPED = auto()
    """The stop string, and whatever came after it."""
    STRAY = auto()
    """A marker that the model wrote where it frames nothing."""
    QUOTED = auto()
    UNPARSED = auto()
    """A marker for a parser that is turned off."""
    SPECIAL = auto()
    """A special token in the middle of the reply."""
    OPTIONAL = auto()
    """May be sent or not: an unfinished character, or reasoning that the request declined."""


class Span(NamedTuple):
    """Spans neither start nor end with whitespace: what lies between them may be trimmed."""

    start: int
    end: int
    role: Role
    channel: Channel | None = None


@dataclass
class GeneratedCall:
    name: str
    start: int
    end: int = 0
    """From before its opening marker to after its closing one."""
    complete: bool = False
    closed: bool = False
    """Its closing marker came. Until then, a parser may still be holding any of it."""
    typed: bool = True
    """Its syntax tells a string from a number. Otherwise only a schema can."""
    fragments: list[str] = field(default_factory=list)

    @property
    def arguments(self) -> str:
        return "".join(self.fragments)

    @cached_property
    def well_formed(self) -> bool:
        return self.complete and json_object(self.arguments) is not None


class Truth(NamedTuple):
    spans: list[Span]
    calls: list[GeneratedCall]
    unfinished: bool = False
    """It ends inside markup, which may be the start of one more call."""


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def parse_arguments(text: str) -> object:
    """Parse strict JSON, keeping each number exactly. Raises ValueError."""
    try:
        return json.loads(text, parse_float=Decimal, parse_int=Decimal, parse_constant=_refuse)
    except (RecursionError, ArithmeticError) as error:
        raise ValueError("it is nested too deeply, or a number is out of range") from error


def json_object(text: str) -> dict[str, object] | None:
    try:
        value = parse_arguments(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


_BARE_START = re.compile(r'\s*(\[[\w.( ]*|\{\s*"?\w*|\{\s*"name"[\s"\w:,.-]{0,80})')
"""The start of a call with no marker, before it can be told from an answer."""
_SPAN_OF: dict[Kind, tuple[Role, Channel | None]] = {
    Kind.REASONING: (Role.TEXT, "reasoning"),
    Kind.CONTENT: (Role.TEXT, "content"),
    Kind.MARKER: (Role.MARKER, None),
    Kind.TAG: (Role.MARKER, None),
    Kind.SYNTAX: (Role.CALL, None),
    Kind.ARGUMENTS: (Role.CALL, None),
    Kind.UNFINISHED: (Role.OPTIONAL, None),
}


def read_truth(
    generation: Generation, grammar: Grammar, family: Family | None, request: Request
) -> Truth:
    markers = family.tokens if family else ()
    spelling, text = generation.spelling, generation.text
    count = bisect_right(spelling.ends, generation.end) + 1
    shown = spelling.hiding(lambda token: token.text not in markers, count)
    hidden = [
        Span(end - len(spelling.tokens[n].text), end, Role.SPECIAL)
        for n in spelling.special(lambda token: token.text not in markers)
        if (end := spelling.ends[n]) <= generation.end
    ]
    length = generation.end - sum(span.end - span.start for span in hidden)
    machine = Machine(grammar)
    pieces = machine.feed(shown.text[:length]) + machine.finish()

    spans: list[Span] = []
    calls: list[GeneratedCall] = []
    at = 0
    for kind, piece, value in pieces:
        start = shown.in_full(at)
        at += len(piece)
        end = shown.in_full(at - 1) + 1 if piece else start
        if kind is Kind.CALL:
            calls.append(GeneratedCall(value, start))
        elif kind is Kind.COMPLETE:
            calls[-1].complete = True
        elif kind is Kind.CLOSED:
            calls[-1].closed = True
        elif kind is Kind.ARGUMENTS:
            calls[-1].fragments.append(value)
            calls[-1].typed &= not piece or piece == value
        if piece and kind in _SPAN_OF:
            role, channel = _SPAN_OF[kind]
            if role is Role.CALL or kind is Kind.TAG:
                calls[-1].end = end
            if role is not Role.MARKER and spans and spans[-1][1:] == (start, role, channel):
                start = spans.pop().start
            spans.append(Span(start, end, role, channel))

    unfinished = any(kind is Kind.UNFINISHED for kind, *_ in pieces)
    may_be_bare = generation.cut and grammar.schemas and any(form.bare for form in grammar.calls)
    if may_be_bare and len(spans) == 1 and _BARE_START.fullmatch(text):
        spans, unfinished = [spans[0]._replace(role=Role.OPTIONAL)], True
    if request.is_set("include_reasoning", False):
        spans = [s._replace(role=Role.OPTIONAL) if s.channel == "reasoning" else s for s in spans]
    holes = sorted([*hidden, *_loose_markers(text, spans, grammar, family)])
    spans = [*_cut_out(spans, holes), *_tail(generation, request)]
    return Truth(list(_trimmed(text, spans)), calls, unfinished)


def _loose_markers(
    text: str, spans: Iterable[Span], grammar: Grammar, family: Family | None
) -> Iterator[Span]:
    """Find the markers that the machine took for text."""
    if not family:
        return
    of_calls = {marker for form in family.calls for marker in form.markers}
    parsed = {marker for form in grammar.calls for marker in form.markers}
    parsed |= {marker for form in grammar.reasoning for marker in form.markers}
    parsed |= set(family.frame_markers if grammar.frames else ())
    starts = tuple(form.unframed.lead for form in family.calls if form.unframed.lead[:1] == "<")
    markers = [m for m in family.markers if family.holds_token(m) or m.startswith(starts)]
    pattern = finder((*markers, *family.tokens))
    for span in spans:
        if span.role not in (Role.TEXT, Role.OPTIONAL):
            continue
        quoting, at = Quoting(), span.start
        for found in filterfalse(is_word, pattern.finditer(text, span.start, span.end)):
            quoting.feed(text[at : found.start()])
            at = found.start()
            # Call markup that the reasoning only drafts is as harmless as a quotation.
            drafted = span.channel == "reasoning" and found[0] in of_calls
            if quoting.in_code or drafted or is_indented(found):
                role = Role.QUOTED
            elif span.role is Role.OPTIONAL:
                role = Role.SPECIAL
            else:
                role = Role.STRAY if found[0] in parsed else Role.UNPARSED
            yield Span(found.start(), found.end(), role, span.channel)


def _cut_out(spans: Sequence[Span], holes: Sequence[Span]) -> list[Span]:
    """Return the spans and the holes together, the spans giving way. Both come in order."""
    result = list(holes)
    index = 0
    for span in spans:
        start = span.start
        while index < len(holes) and holes[index].start < span.end:
            result.append(span._replace(start=start, end=holes[index].start))
            start = max(start, holes[index].end)
            index += 1
        result.append(span._replace(start=start))
    return sorted((span for span in result if span.start < span.end), key=lambda span: span.start)


def _tail(generation: Generation, request: Request) -> Iterator[Span]:
    stop_token = len(generation.text) - len(
        generation.stop_token.text if generation.stop_token else ""
    )
    # Without the request, it may have asked for the stop string to be included.
    stopped = generation.stop and request.known
    yield Span(generation.end, stop_token, Role.STOPPED if stopped else Role.OPTIONAL)
    asked_for = request.includes_stop
    yield Span(stop_token, len(generation.text), Role.OPTIONAL if asked_for else Role.MARKER)


def _trimmed(text: str, spans: Iterable[Span]) -> Iterator[Span]:
    for span in spans:
        words = text[span.start : span.end]
        if stripped := words.strip():
            start = span.start + words.index(stripped[0])
            yield span._replace(start=start, end=start + len(stripped))
