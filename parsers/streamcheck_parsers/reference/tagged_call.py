"""The `CallReader` for the `Tagged` syntax, which converts `<parameter=a>1</parameter>` to JSON.

Values are not escaped, so the hard part is to find where one ends. Its end tag counts only if more
of the call's markup follows, which lets a value contain that tag.
"""

import re
from functools import cache
from typing import Any, NamedTuple

from streamcheck_parsers.formats import CallFormat, Tagged
from streamcheck_parsers.reference.arguments import ArgumentWriter, json_escape
from streamcheck_parsers.reference.json_call import JsonArgumentsReader
from streamcheck_parsers.reference.pieces import Piece, PieceKind, ReadStatus
from streamcheck_parsers.reference.schemas import declared_types
from streamcheck_parsers.tags import Tag, pattern_for_any

_SPACE = re.compile(r"\s*")


class _ArgumentTags(NamedTuple):
    start_tags: tuple[Tag, ...]
    """What precedes a value, such as `<parameter={key}>`. There is one for each template."""
    end_tag: Tag
    """What follows a value, such as `</parameter>`. It matches only before more markup."""
    padding: str
    """The newline that the template puts on each side of a value, if it does."""
    possible_value_end: re.Pattern[str]
    """Finds the next place where one of the tags may start, so that other text is skipped."""


@cache
def _argument_tags(call_format: CallFormat, syntax: Tagged) -> _ArgumentTags:
    start_tags = tuple(Tag(template.partition("{value}")[0]) for template in syntax.templates)
    closing = syntax.templates[0].partition("{value}")[2].rstrip()
    end_tag = Tag(
        closing, followed_by=[tag.template for tag in (*start_tags, *call_format.end_tags)]
    )
    padding = closing.removesuffix(end_tag.template)
    prefixes = tuple(
        before + tag.prefix for before in (padding, "") for tag in (end_tag, *start_tags)
    )
    return _ArgumentTags(start_tags, end_tag, padding, pattern_for_any(prefixes, partial=True))


class TaggedReader:
    def __init__(self, name: str, call_format: CallFormat, syntax: Tagged, schema: Any) -> None:
        self.name: str | None = name
        self.status = ReadStatus.IN_PROGRESS
        self._tags = _argument_tags(call_format, syntax)
        self._call_end_tags = call_format.end_tags
        self._escapes_keys = syntax.escapes_keys
        self._writer = ArgumentWriter(schema)
        self._schema = schema
        self._seen_keys: set[str] = set()
        self._in_value = False
        self._padding_may_follow = False
        self._json_reader: JsonArgumentsReader | None = None

    def scan(self, text: str, at: int, pieces: list[Piece]) -> int:
        while at < len(text) and self.status is ReadStatus.IN_PROGRESS and not self._json_reader:
            scan = self._scan_value if self._in_value else self._scan_between_arguments
            end = scan(text, at, pieces)
            if end == at:
                break
            at = end
        if self._json_reader:
            at = self._json_reader.scan(text, at, pieces)
            self.status = self._json_reader.status
        return at

    def _scan_between_arguments(self, text: str, at: int, pieces: list[Piece]) -> int:
        if (space := _SPACE.match(text, at)) and space[0]:
            pieces.append(Piece(PieceKind.CALL_SYNTAX, space[0]))
            return space.end()
        for start_tag in self._tags.start_tags:
            if found := start_tag.pattern.match(text, at):
                json_text = self._start_argument(found.groupdict())
                pieces.append(Piece(PieceKind.ARGUMENTS, found[0], json_text))
                return found.end()
        if text[at] == "{" and not self._seen_keys:  # Some models write JSON instead of tags.
            self._json_reader = JsonArgumentsReader("", self._call_end_tags)
        elif any(tag.pattern.match(text, at) for tag in self._call_end_tags):
            pieces += [
                Piece(PieceKind.ARGUMENTS, "", self._writer.close()),
                Piece(PieceKind.ARGUMENTS_COMPLETE, ""),
            ]
            self.status = ReadStatus.COMPLETE
        elif not any(
            tag.partial_pattern.match(text, at)
            for tag in (*self._tags.start_tags, *self._call_end_tags)
        ):
            self.status = ReadStatus.MALFORMED
        return at

    def _start_argument(self, fields: dict[str, str]) -> str:
        key = fields["key"].strip()
        if self._escapes_keys:
            key = key.replace("&quot;", '"').replace("&amp;", "&")
        self._seen_keys.add(key)
        self._in_value, self._padding_may_follow = True, bool(self._tags.padding)
        type_attribute = fields.get("type") or fields.get("is_string")
        is_string = type_attribute in ("string", "true") if type_attribute else None
        return self._writer.add_key(key) + self._writer.start_value(written_as_string=is_string)

    def _scan_value(self, text: str, at: int, pieces: list[Piece]) -> int:
        start_tags, end_tag, padding, possible_value_end = self._tags
        if self._padding_may_follow:
            self._padding_may_follow = False
            if text.startswith(padding, at):
                pieces.append(Piece(PieceKind.CALL_SYNTAX, padding))
                return at + len(padding)
        found = possible_value_end.search(text, at)
        end = found.start() if found else len(text)
        if end == at:  # A tag may start right here.
            start = at + len(padding) if text.startswith(padding, at) else at
            closed = end_tag.pattern.match(text, start)
            if closed or self._starts_next_argument(text, start):
                end = closed.end() if closed else start
                pieces.append(Piece(PieceKind.ARGUMENTS, text[at:end], self._writer.end_value()))
                self._in_value = False
                return end if end > at else self._scan_between_arguments(text, at, pieces)
            if any(
                tag.partial_pattern.match(text, start) and not tag.pattern.match(text, start)
                for tag in (end_tag, *start_tags)
            ):
                return at  # More text is needed to decide.
            end += 1  # No tag ends the value here, so this character is part of it.
        json_text = self._writer.add_to_value(json_escape(text[at:end]))
        pieces.append(Piece(PieceKind.ARGUMENTS, text[at:end], json_text))
        return end

    def _starts_next_argument(self, text: str, at: int) -> bool:
        """Return whether another argument starts here, so that the model forgot an end tag.

        A start tag inside a value counts only if the tool has that parameter, and the call has not
        given it yet.
        """
        found = next(
            filter(None, (tag.pattern.match(text, at) for tag in self._tags.start_tags)), None
        )
        key = found["key"].strip() if found else None
        return bool(key and key not in self._seen_keys and declared_types(self._schema, key))
