"""Starts the reader for a call's syntax, and labels the tags around it."""

import re
from collections.abc import Iterator
from typing import Protocol

from streamcheck_parsers.formats import CallFormat, Json, JsonWithName, Pythonic, Tagged
from streamcheck_parsers.reference.grammar import Grammar
from streamcheck_parsers.reference.json_call import JsonArguments, JsonCall
from streamcheck_parsers.reference.pieces import Outcome, Piece, PieceKind
from streamcheck_parsers.reference.pythonic_call import PythonicCall
from streamcheck_parsers.reference.tagged_call import TaggedCall
from streamcheck_parsers.tags import finder


class CallReader(Protocol):
    name: str | None
    outcome: Outcome

    def scan(self, text: str, at: int, pieces: list[Piece]) -> int:
        """Label text from `at` as far as it can be told, and return where that was."""


def start_call(grammar: Grammar, form: CallFormat, head: re.Match[str], bare: bool) -> CallReader:
    name = head.groupdict().get("name") or grammar.named_call or ""
    match form.syntax:
        case JsonWithName():
            return JsonCall(needs_arguments=bare)
        case Json():
            return JsonArguments(name, form.closers)
        case Tagged():
            return TaggedCall(name, form, form.syntax, grammar.schemas.get(name))
        case Pythonic():
            return PythonicCall(name, form.syntax, grammar.schemas.get(name))


def tag_pieces(grammar: Grammar, form: CallFormat, text: str) -> Iterator[Piece]:
    """Only markup that holds a token of its own is a marker."""
    at = 0
    for found in finder(form.markers).finditer(text):
        if finder(grammar.tokens).search(found[0]):
            yield from (
                Piece(PieceKind.SYNTAX, text[at : found.start()]),
                Piece(PieceKind.TAG, found[0]),
            )
            at = found.end()
    yield Piece(PieceKind.SYNTAX, text[at:])
