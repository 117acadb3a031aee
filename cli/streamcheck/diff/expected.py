"""Labels the generated text with the reference parser, to say what the client should get."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from enum import Enum, auto
from functools import cached_property
from itertools import filterfalse
from operator import attrgetter
from typing import NamedTuple
from weakref import WeakKeyDictionary

from msgspec import Struct, field

from streamcheck.model.arguments import json_object
from streamcheck.model.decoded_tokens import DecodedTokens, FilteredText
from streamcheck.model.finding import Channel
from streamcheck.model.steps import Steps
from streamcheck_parsers.family import Family
from streamcheck_parsers.reference.grammar import Grammar
from streamcheck_parsers.reference.labeller import Labeller
from streamcheck_parsers.reference.markdown_code import (
    CodeTracker,
    is_in_indented_code,
    is_used_as_word,
)
from streamcheck_parsers.reference.pieces import Piece, PieceKind
from streamcheck_parsers.tags import pattern_for_any


class Label(Enum):
    """What a span of the generated text is, and so whether it should reach the client."""

    TEXT = auto()
    """Reasoning or content. It must be sent, in its channel."""
    MARKER = auto()
    """A marker that gives the reply its structure, or the stop token. It must not be sent."""
    CALL = auto()
    """The name, arguments or syntax of a tool call. It must be sent as a call, not as text."""
    AFTER_STOP = auto()
    """A matched stop string and whatever follows it. It must not be sent."""
    STRAY_MARKER = auto()
    """A marker that the model wrote where it has no function, such as a second `</think>`."""
    QUOTED_MARKER = auto()
    """A marker in Markdown code, or in a call that the reasoning only drafts. It is text."""
    UNPARSED_MARKER = auto()
    """A marker for a parser that is not on."""
    SPECIAL_TOKEN = auto()
    """A special token inside the reply, or a marker in OPTIONAL text. It may be left out."""
    OPTIONAL = auto()
    """It may be sent or not: part of a character, or reasoning that the request declined."""


class Span(NamedTuple):
    """A range of the generated text. It has no whitespace at its ends, as parsers may trim that."""

    start: int
    end: int
    label: Label
    channel: Channel | None = None


class GeneratedCall(Struct, dict=True):
    """A tool call in the generated text. It is filled in as the reference parser reads it."""

    name: str
    start: int
    end: int = 0
    """With `start`, its range from before its opening marker to after its closing marker."""
    complete: bool = False
    """Its arguments were written to their end."""
    closed: bool = False
    """Its closing marker was generated. Until then, a parser may buffer any of the call."""
    has_typed_syntax: bool = True
    """Its syntax tells a string from a number, as JSON does. Otherwise only a schema can."""
    fragments: list[str] = field(default_factory=list)

    @property
    def arguments(self) -> str:
        """The arguments as JSON text, whatever syntax the model wrote them in."""
        return "".join(self.fragments)

    @cached_property
    def well_formed(self) -> bool:
        return self.complete and json_object(self.arguments) is not None


class ExpectedReply(NamedTuple):
    spans: Sequence[Span]
    """In order, and without overlap."""
    calls: Sequence[GeneratedCall]
    ends_in_markup: bool
    """The text ends inside markup, which may be the start of one more call."""


_KEPT: WeakKeyDictionary[DecodedTokens, list[tuple[object, ExpectedReply]]] = WeakKeyDictionary()
"""The replies that were last worked out for these tokens, newest first, each with its inputs."""
_MOST_KEPT = 9
_GRAMMAR_FIELDS = attrgetter(*(each.name for each in fields(Grammar)))
_START_OF_BARE_CALL = re.compile(r'\s*(\[[\w.( ]*|(\[\s*)?\{\s*("?\w*|"name"[\s"\w:,.-]{0,80}))')
"""The start of a call that has no marker, while it is too short to tell from an answer."""
_LABELS: dict[PieceKind, tuple[Label, Channel | None]] = {
    PieceKind.REASONING: (Label.TEXT, "reasoning"),
    PieceKind.CONTENT: (Label.TEXT, "content"),
    PieceKind.MARKER: (Label.MARKER, None),
    PieceKind.CALL_MARKER: (Label.MARKER, None),
    PieceKind.CALL_SYNTAX: (Label.CALL, None),
    PieceKind.ARGUMENTS: (Label.CALL, None),
    PieceKind.IGNORED: (Label.OPTIONAL, None),
    PieceKind.TRUNCATED_MARKUP: (Label.OPTIONAL, None),
}


def expected_reply(steps: Steps, grammar: Grammar, family: Family | None) -> ExpectedReply:
    """Parse the whole generated text under this grammar, and label every span of it.

    The text is parsed in one piece, so the result does not depend on the sizes of the steps. A
    sweep asks for it under hundreds of schedules, so it is kept for as long as the tokens are.
    """
    request = steps.request
    inputs = (
        *(steps.reply_end, steps.hit_token_limit, bool(steps.stop), family),
        *(request.known, request.includes_stop, request.is_set("include_reasoning", False)),
        *_GRAMMAR_FIELDS(grammar),
    )
    kept = _KEPT.setdefault(steps.generation.decoded, [])
    reply = next((reply for its_inputs, reply in kept if its_inputs == inputs), None)
    if reply is None:
        reply = _label_reply(steps, grammar, family)
        kept[:] = [(inputs, reply), *kept][:_MOST_KEPT]
    return reply


def _label_reply(steps: Steps, grammar: Grammar, family: Family | None) -> ExpectedReply:
    text = steps.generation.text
    filtered, special_spans = _without_special_tokens(steps, family)
    length = steps.reply_end - sum(span.end - span.start for span in special_spans)
    labeller = Labeller(grammar)
    pieces = labeller.feed(filtered.text[:length]) + labeller.finish(
        truncated=steps.hit_token_limit
    )
    spans, calls = _label_pieces(pieces, filtered)

    ends_in_markup = any(piece.kind is PieceKind.TRUNCATED_MARKUP for piece in pieces)
    allows_bare_calls = grammar.tool_schemas and any(
        each.allows_bare_calls for each in grammar.calls
    )
    may_be_bare_call = steps.hit_token_limit and allows_bare_calls and len(spans) == 1
    if may_be_bare_call and _START_OF_BARE_CALL.fullmatch(text):
        spans, ends_in_markup = [spans[0]._replace(label=Label.OPTIONAL)], True
    if steps.request.is_set("include_reasoning", False):
        spans = [s._replace(label=Label.OPTIONAL) if s.channel == "reasoning" else s for s in spans]
    inner = sorted([*special_spans, *_markers_inside_text(text, spans, grammar, family)])
    spans = [*_split_around(spans, inner), *_spans_after_reply(steps)]
    return ExpectedReply(list(_strip_whitespace(text, spans)), calls, ends_in_markup)


def _without_special_tokens(steps: Steps, family: Family | None) -> tuple[FilteredText, list[Span]]:
    """Take out the special tokens that are not the family's markers, and return their spans."""
    decoded, table = steps.generation.decoded, steps.generation.table
    markers = family.marker_tokens if family else ()
    texts = {position: table[decoded.ids[position]].text for position in decoded.special_positions}
    left_out = [position for position, text in texts.items() if text not in markers]
    spans = [
        Span(end - len(texts[position]), end, Label.SPECIAL_TOKEN)
        for position in left_out
        if (end := decoded.ends[position]) <= steps.reply_end
    ]
    return decoded.filtered(bisect_right(decoded.ends, steps.reply_end) + 1, left_out), spans


def _label_pieces(
    pieces: Iterable[Piece], filtered: FilteredText
) -> tuple[list[Span], list[GeneratedCall]]:
    """Turn the reference parser's pieces into spans of the generated text, and into calls."""
    spans: list[Span] = []
    calls: list[GeneratedCall] = []
    at = 0
    for kind, text, value in pieces:
        start = filtered.full_offset(at)
        at += len(text)
        end = filtered.full_offset(at - 1) + 1 if text else start
        if kind is PieceKind.CALL_START:
            calls.append(GeneratedCall(value, start))
        elif kind is PieceKind.ARGUMENTS_COMPLETE:
            calls[-1].complete = True
        elif kind is PieceKind.CALL_CLOSED:
            calls[-1].closed = True
        elif kind is PieceKind.ARGUMENTS:
            calls[-1].fragments.append(value)
            calls[-1].has_typed_syntax &= not text or text == value
        if text and kind in _LABELS:
            label, channel = _LABELS[kind]
            if label is Label.CALL or kind is PieceKind.CALL_MARKER:
                calls[-1].end = end
            # Neighbours with one label become one span, except that each marker keeps its own.
            if label is not Label.MARKER and spans and spans[-1][1:] == (start, label, channel):
                start = spans.pop().start
            spans.append(Span(start, end, label, channel))
    return spans, calls


def _markers_inside_text(
    text: str, spans: Iterable[Span], grammar: Grammar, family: Family | None
) -> Iterator[Span]:
    """Find the markers that the reference parser read as text, and label why it did."""
    if not family:
        return
    call_markers = {marker for each in family.calls for marker in each.markers}
    parsed = {marker for each in grammar.calls for marker in each.markers}
    parsed |= {marker for each in grammar.reasoning for marker in each.markers}
    parsed |= set(family.frame_markers if grammar.frames else ())
    # Markup with no token of its own, such as `</function>`, counts only if it starts a call.
    call_starts = tuple(
        c.start_without_section.prefix
        for c in family.calls
        if c.start_without_section.prefix[:1] == "<"
    )
    markers = [
        m for m in family.markers if family.has_marker_token_in(m) or m.startswith(call_starts)
    ]
    pattern = pattern_for_any((*markers, *family.marker_tokens))
    for span in spans:
        if span.label not in (Label.TEXT, Label.OPTIONAL):
            continue
        code_tracker, at = CodeTracker(), span.start
        for found in filterfalse(is_used_as_word, pattern.finditer(text, span.start, span.end)):
            code_tracker.feed(text[at : found.start()])
            at = found.start()
            is_drafted_call = span.channel == "reasoning" and found[0] in call_markers
            if code_tracker.in_code or is_drafted_call or is_in_indented_code(found):
                label = Label.QUOTED_MARKER
            elif span.label is Label.OPTIONAL:
                label = Label.SPECIAL_TOKEN
            else:
                label = Label.STRAY_MARKER if found[0] in parsed else Label.UNPARSED_MARKER
            yield Span(found.start(), found.end(), label, span.channel)


def _split_around(spans: Sequence[Span], inner: Sequence[Span]) -> list[Span]:
    """Return both lists as one, splitting `spans` to make room for `inner`. Both are in order."""
    result = list(inner)
    index = 0
    for span in spans:
        start = span.start
        while index < len(inner) and inner[index].start < span.end:
            result.append(span._replace(start=start, end=inner[index].start))
            start = max(start, inner[index].end)
            index += 1
        result.append(span._replace(start=start))
    return sorted((span for span in result if span.start < span.end), key=lambda span: span.start)


def _spans_after_reply(steps: Steps) -> Iterator[Span]:
    """Label what follows the reply: a stop string or part of a character, then the stop token."""
    generation, request = steps.generation, steps.request
    end = len(generation.text)
    stop_token_start = end - len(generation.stop_token.text if generation.stop_token else "")
    # An unknown request may have asked for the stop string to be included.
    must_not_be_sent = steps.stop and request.known
    label = Label.AFTER_STOP if must_not_be_sent else Label.OPTIONAL
    yield Span(steps.reply_end, stop_token_start, label)
    yield Span(stop_token_start, end, Label.OPTIONAL if request.includes_stop else Label.MARKER)


def _strip_whitespace(text: str, spans: Iterable[Span]) -> Iterator[Span]:
    for span in spans:
        whole = text[span.start : span.end]
        if stripped := whole.strip():
            start = span.start + whole.index(stripped[0])
            yield span._replace(start=start, end=start + len(stripped))
