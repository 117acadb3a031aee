"""Picks the reader for a call's arguments, and labels the tags around those arguments."""

import re
from collections.abc import Iterator
from typing import Protocol

from streamcheck_parsers.formats import CallFormat, Json, JsonWithName, Pythonic, Tagged
from streamcheck_parsers.reference.grammar import Grammar
from streamcheck_parsers.reference.json_call import JsonArgumentsReader, JsonWithNameReader
from streamcheck_parsers.reference.pieces import Piece, PieceKind, ReadStatus
from streamcheck_parsers.reference.tagged_call import TaggedReader
from streamcheck_parsers.tags import pattern_for_any


class CallReader(Protocol):
    """Reads the `{arguments}` of one call as they arrive. There is a reader for each syntax."""

    name: str | None
    """The tool's name, as soon as it is known."""
    status: ReadStatus

    def scan(self, text: str, at: int, pieces: list[Piece]) -> int:
        """Label the text from offset `at` on, append to `pieces`, and return the offset reached.

        The reader stops at the end of the arguments, at malformed text, or at text that it cannot
        label yet. In the last case, the next call gets that text again with more after it.
        """


class _NameLastReader:
    """Reads the arguments, and then the name. With no name yet, there is no schema for them."""

    def __init__(self, call_format: CallFormat) -> None:
        self.name: str | None = None
        self.status = ReadStatus.IN_PROGRESS
        self._name_tag, syntax = call_format.last_name_tag, call_format.syntax
        self._arguments: CallReader = JsonArgumentsReader("", ())
        if isinstance(syntax, Pythonic):
            self._arguments = _pythonic_reader("", syntax, None)

    def scan(self, text: str, at: int, pieces: list[Piece]) -> int:
        if self._arguments.status is ReadStatus.IN_PROGRESS:
            at = self._arguments.scan(text, at, pieces)
        if self._arguments.status is not ReadStatus.COMPLETE:
            self.status = self._arguments.status
            return at
        start = len(text) - len(text[at:].lstrip())
        if found := self._name_tag.pattern.match(text, start):
            self.name, self.status = found["name"], ReadStatus.COMPLETE
            pieces.append(Piece(PieceKind.CALL_SYNTAX, text[at : found.end()]))
            return found.end()
        if not self._name_tag.partial_pattern.match(text, start):
            self.status = ReadStatus.MALFORMED
        return at


def reader_for(
    grammar: Grammar, call_format: CallFormat, header: re.Match[str], *, is_bare: bool
) -> CallReader:
    """Return a reader for the call that starts with `header`, the match of its start tag."""
    if call_format.name_is_last:
        return _NameLastReader(call_format)
    name = header.groupdict().get("name") or grammar.named_tool or ""
    match call_format.syntax:
        case JsonWithName() as syntax:
            return JsonWithNameReader(syntax, needs_arguments_key=is_bare)
        case Json():
            return JsonArgumentsReader(name, call_format.end_tags)
        case Tagged() as syntax:
            return TaggedReader(name, call_format, syntax, grammar.tool_schemas.get(name))
        case Pythonic() as syntax:
            return _pythonic_reader(name, syntax, grammar.tool_schemas.get(name))


def _pythonic_reader(name: str, syntax: Pythonic, schema: object) -> CallReader:
    """Few families have this syntax, so the commands start without importing its reader."""
    from streamcheck_parsers.reference.pythonic_call import PythonicReader

    return PythonicReader(name, syntax, schema)


def label_call_tag(grammar: Grammar, call_format: CallFormat, text: str) -> Iterator[Piece]:
    """Split the text of a call's start tag or end tag into markers and syntax.

    Only markup that contains a marker token is labelled as a marker. `</function>` is syntax.
    """
    at = 0
    for found in pattern_for_any(call_format.markers).finditer(text):
        if pattern_for_any(grammar.marker_tokens).search(found[0]):
            yield Piece(PieceKind.CALL_SYNTAX, text[at : found.start()])
            yield Piece(PieceKind.CALL_MARKER, found[0])
            at = found.end()
    yield Piece(PieceKind.CALL_SYNTAX, text[at:])
