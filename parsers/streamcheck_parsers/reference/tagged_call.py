"""Reads arguments that each stand between two tags, a little at a time."""

import re
from functools import cache
from typing import Any, NamedTuple

from streamcheck_parsers.formats import CallFormat, Tagged
from streamcheck_parsers.reference.arguments import ArgumentWriter, escaped
from streamcheck_parsers.reference.json_call import JsonArguments
from streamcheck_parsers.reference.pieces import Outcome, Piece, PieceKind
from streamcheck_parsers.reference.schemas import declared_types
from streamcheck_parsers.tags import Tag, finder

_SPACE = re.compile(r"\s*")


class _Tags(NamedTuple):
    openers: tuple[Tag, ...]
    closer: Tag
    """It counts only before more markup, so that a value can hold the same text."""
    pad: str
    """The newline that the template puts on each side of a value."""
    ends: re.Pattern[str]


@cache
def _tags(form: CallFormat, syntax: Tagged) -> _Tags:
    openers = tuple(Tag(template.partition("{value}")[0]) for template in syntax.templates)
    closing = syntax.templates[0].partition("{value}")[2].rstrip()
    closer = Tag(closing, [tag.template for tag in (*openers, *form.closers)])
    pad = closing.removesuffix(closer.template)
    leads = tuple(start + tag.lead for start in (pad, "") for tag in (closer, *openers))
    return _Tags(openers, closer, pad, finder(leads, cut=True))


class TaggedCall:
    def __init__(self, name: str, form: CallFormat, syntax: Tagged, schema: Any) -> None:
        self.name: str | None = name
        self.outcome = Outcome.OPEN
        self._tags = _tags(form, syntax)
        self._call_closers = form.closers
        self._escapes_keys = syntax.escapes_keys
        self._writer = ArgumentWriter(schema)
        self._schema = schema
        self._keys: set[str] = set()
        self._in_value = False
        self._may_pad = False
        self._as_json: JsonArguments | None = None

    def scan(self, text: str, at: int, pieces: list[Piece]) -> int:
        """Label text from `at` as far as it can be told, and return where that was."""
        before = -1
        while before < at < len(text) and self.outcome is Outcome.OPEN and not self._as_json:
            before = at
            at = (self._scan_value if self._in_value else self._scan_between)(text, at, pieces)
        if self._as_json:
            at = self._as_json.scan(text, at, pieces)
            self.outcome = self._as_json.outcome
        return at

    def _scan_between(self, text: str, at: int, pieces: list[Piece]) -> int:
        if (space := _SPACE.match(text, at)) and space[0]:
            pieces.append(Piece(PieceKind.SYNTAX, space[0]))
            return space.end()
        for opener in self._tags.openers:
            if found := opener.whole.match(text, at):
                pieces.append(Piece(PieceKind.ARGUMENTS, found[0], self._open(found.groupdict())))
                return found.end()
        if text[at] == "{" and not self._keys:  # Models fall back on JSON.
            self._as_json = JsonArguments("", self._call_closers)
        elif any(tag.whole.match(text, at) for tag in self._call_closers):
            pieces += [
                Piece(PieceKind.ARGUMENTS, "", self._writer.close()),
                Piece(PieceKind.COMPLETE, ""),
            ]
            self.outcome = Outcome.WHOLE
        elif not any(tag.cut.match(text, at) for tag in (*self._tags.openers, *self._call_closers)):
            self.outcome = Outcome.BROKEN
        return at

    def _open(self, fields: dict[str, str]) -> str:
        key, kind = fields["key"].strip(), fields.get("type") or fields.get("is_string")
        if self._escapes_keys:
            key = key.replace("&quot;", '"').replace("&amp;", "&")
        self._keys.add(key)
        self._in_value, self._may_pad = True, bool(self._tags.pad)
        is_string = kind in ("string", "true") if kind else None
        return self._writer.key(key) + self._writer.start(is_string)

    def _scan_value(self, text: str, at: int, pieces: list[Piece]) -> int:
        openers, closer, pad, ends = self._tags
        if self._may_pad:
            self._may_pad = False
            if text.startswith(pad, at):
                pieces.append(Piece(PieceKind.SYNTAX, pad))
                return at + len(pad)
        found = ends.search(text, at)
        end = found.start() if found else len(text)
        if end == at:
            start = at + len(pad) * text.startswith(pad, at)
            closed = closer.whole.match(text, start)
            if closed or self._starts_another(text, start):
                end = closed.end() if closed else start
                pieces.append(Piece(PieceKind.ARGUMENTS, text[at:end], self._writer.end()))
                self._in_value = False
                return end if end > at else self._scan_between(text, at, pieces)
            if any(
                tag.cut.match(text, start) and not tag.whole.match(text, start)
                for tag in (closer, *openers)
            ):
                return at
            end += 1
        pieces.append(
            Piece(PieceKind.ARGUMENTS, text[at:end], self._writer.more(escaped(text[at:end])))
        )
        return end

    def _starts_another(self, text: str, at: int) -> bool:
        """Models forget a closing tag. A parameter that the tool has, and that is due, shows it."""
        found = next(filter(None, (tag.whole.match(text, at) for tag in self._tags.openers)), None)
        key = found["key"].strip() if found else None
        return bool(key and key not in self._keys and declared_types(self._schema, key))
