"""Reads a model's plain output with the reference parser, and says where its markup is malformed.

The reference parser forgives whatever any server's parser forgives, so that it raises no false
alarm about one. Here the question is about the model, so the markup is held to the way in which the
family's chat template writes it.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Literal, NamedTuple

from streamcheck.detect.markup import call_format_in
from streamcheck.model.arguments import json_object
from streamcheck.model.message import Message, message
from streamcheck_parsers.family import Family
from streamcheck_parsers.formats import CallFormat, JsonWithName, Tagged
from streamcheck_parsers.parser_config import ParserConfig
from streamcheck_parsers.reference.grammar import grammar_for
from streamcheck_parsers.reference.labeller import Labeller
from streamcheck_parsers.reference.markdown_code import matches_outside_code
from streamcheck_parsers.reference.pieces import Piece, PieceKind
from streamcheck_parsers.tags import pattern_for_any

_BETWEEN_JSON_CALLS = re.compile(r"[\s\[\],;]*+")
_CALL_TEXT = (PieceKind.CALL_SYNTAX, PieceKind.ARGUMENTS)


class Flaw(NamedTuple):
    kind: Literal["call syntax", "call markers", "no section", "stray marker", "open reasoning"]
    offset: int
    description: Message


@dataclass
class WrittenCall:
    name: str
    start: int
    pieces: list[Piece] = field(default_factory=list)

    @property
    def arguments(self) -> str:
        """The arguments as JSON text, whatever syntax the model wrote them in."""
        return "".join(piece.value for piece in self.pieces if piece.kind is PieceKind.ARGUMENTS)

    def text(self, *kinds: PieceKind) -> str:
        return "".join(piece.text for piece in self.pieces if piece.kind in kinds)

    def has(self, kind: PieceKind) -> bool:
        return any(piece.kind is kind for piece in self.pieces)


class Reading(NamedTuple):
    reasoning: str
    content: str
    calls: Sequence[WrittenCall]
    call_format: CallFormat | None
    flaws: Sequence[Flaw]
    """Broken arguments are not among them, as `WrittenCall.arguments` shows those."""
    ends_inside_markup: bool
    has_markup: bool


def read_markup(
    text: str, family: Family, prompt: str | None, request: Mapping[str, object]
) -> Reading:
    """Read one reply, which must not have its stop token."""
    config = ParserConfig.for_family(family)
    labeller = Labeller(grammar_for(config, {**request, "tool_choice": None}, prompt))
    pieces = labeller.feed(text) + labeller.finish()
    placed = list(zip(accumulate((len(p.text) for p in pieces), initial=0), pieces, strict=False))
    calls: list[WrittenCall] = []
    for offset, piece in placed:
        if piece.kind is PieceKind.CALL_START:
            calls.append(WrittenCall(piece.value, offset))
        elif calls and piece.kind not in (PieceKind.REASONING, PieceKind.CONTENT):
            calls[-1].pieces.append(piece)
    reasoning, content = (
        "".join(piece.text for piece in pieces if piece.kind is kind)
        for kind in (PieceKind.REASONING, PieceKind.CONTENT)
    )
    call_format = call_format_in(family, text) or (family.calls[0] if calls else None)
    flaws = [*_unfinished(placed, family, text), *_stray_markers(content, placed, family)]
    flaws += _flaws_of_calls(calls, call_format, family, text) if call_format else ()
    ends_inside = any(flaw.offset == len(text) for flaw in flaws) or (
        bool(calls) and not calls[-1].has(PieceKind.ARGUMENTS_COMPLETE)
    )
    has_markup = content.strip() != text.strip()
    return Reading(reasoning, content, calls, call_format, flaws, ends_inside, has_markup)


def _unfinished(placed: Sequence[tuple[int, Piece]], family: Family, text: str) -> Iterator[Flaw]:
    """Find reasoning that has no end marker, and markup that the text ends in."""
    last_kind = None
    for offset, (kind, piece_text, _) in placed:
        if kind is PieceKind.TRUNCATED_MARKUP:
            words = message('the output ends inside the markup "$text"', text=piece_text)
            yield Flaw("call markers", len(text), words)
        elif kind is PieceKind.CALL_START and last_kind is PieceKind.REASONING:
            words = message(
                "a call starts before $marker has closed the reasoning, so many parsers send it as "
                "reasoning",
                marker=family.reasoning[0].end_marker,
            )
            yield Flaw("open reasoning", offset, words)
        last_kind = last_kind if kind is PieceKind.TRIMMED_SPACE else kind
    if last_kind is PieceKind.REASONING:
        words = message(
            "the reasoning is never closed with $marker, so there is no answer: the token limit "
            "ended it, or the model stopped early",
            marker=family.reasoning[0].end_marker,
        )
        yield Flaw("open reasoning", len(text), words)


def _stray_markers(
    content: str, placed: Sequence[tuple[int, Piece]], family: Family
) -> Iterator[Flaw]:
    """Find the first use of each marker that the reference parser left in the content."""
    markers = pattern_for_any((*family.marker_tokens, *family.chat_template_tokens))
    spans = [(offset, piece.text) for offset, piece in placed if piece.kind is PieceKind.CONTENT]
    ends = list(accumulate(len(text) for _, text in spans))
    seen = set()
    for found in matches_outside_code(markers, content):
        is_word = content[found.start() - 1 : found.start()] == " " == content[found.end() :][:1]
        if found[0] not in seen and not is_word:
            seen.add(found[0])
            index = bisect_right(ends, found.start())
            offset = spans[index][0] + len(spans[index][1]) - (ends[index] - found.start())
            words = "$marker stands where it has no function, so a parser passes it on as text"
            yield Flaw("stray marker", offset, message(words, marker=found[0]))


def _flaws_of_calls(
    calls: Sequence[WrittenCall], form: CallFormat, family: Family, text: str
) -> Iterator[Flaw]:
    has_section = form.section_start in text
    for call in calls:
        is_last = call is calls[-1]
        ends_section = is_last or not form.calls_share_section
        if json_object(call.arguments) is None:
            continue
        if problem := _syntax_problem(call, form):
            yield Flaw("call syntax", call.start, problem)
        elif call is calls[0] and not (has_section or form.allows_bare_calls):
            words = "the call to $name has no $marker before it, which most parsers need"
            no_start = message(words, name=call.name, marker=form.section_start)
            yield Flaw("no section", call.start, no_start)
        elif ends_section and _is_left_open(call, form, family, has_section):
            unclosed = message("the call to $name is never closed", name=call.name)
            yield Flaw("call markers", len(text) if is_last else call.start, unclosed)


def _is_left_open(call: WrittenCall, form: CallFormat, family: Family, has_section: bool) -> bool:
    if has_section and form.section_end and form.section_end not in family.stop_tokens:
        return form.section_end not in call.text(*PieceKind)
    ends_with_stop_token = any(tag.template in family.stop_tokens for tag in form.end_tags)
    return not (call.has(PieceKind.CALL_CLOSED) or ends_with_stop_token)


def _syntax_problem(call: WrittenCall, form: CallFormat) -> Message | None:
    """Look for what is wrong around arguments that can be read by themselves."""
    if isinstance(form.syntax, JsonWithName):
        text = call.text(*_CALL_TEXT)
        start = text.find("{")
        try:
            _, end = json.JSONDecoder().raw_decode(text, max(start, 0))
        except (ValueError, RecursionError):
            return message("the call to $name is not valid JSON: $text", name=call.name, text=text)
        if not _BETWEEN_JSON_CALLS.fullmatch(text, end):
            words = 'the call to $name has "$rest" after the end of its JSON'
            return message(words, name=call.name, rest=text[end:].strip())
    elif isinstance(form.syntax, Tagged):
        text, template = call.text(*_CALL_TEXT, PieceKind.CALL_MARKER), form.syntax.templates[0]
        opener, closer = template.partition("{")[0].strip(), template.rpartition("}")[2].strip()
        if opener and closer and opener != closer and text.count(opener) > text.count(closer):
            words = "an argument of $name is never closed with $marker"
            return message(words, name=call.name, marker=closer)
    return None
