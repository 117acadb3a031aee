"""The `CallReader` for the `Tagged` syntax, which converts `<parameter=a>1</parameter>` to JSON.

Few formats escape their values, so the hard part is to find where one ends. Its end tag counts only
if more of the call's markup follows, which lets a value contain that tag. If the model forgets the
end tag, the next argument ends the value, or else the end of the call does.
"""

import re
from functools import cache
from typing import Any, NamedTuple

from streamcheck_parsers.formats import CallFormat, Tagged
from streamcheck_parsers.reference.arguments import ArgumentWriter, json_escape
from streamcheck_parsers.reference.json_call import JsonArgumentsReader, ValueScanner
from streamcheck_parsers.reference.nested_tags import NestedValue
from streamcheck_parsers.reference.pieces import Piece, PieceKind, ReadStatus
from streamcheck_parsers.reference.schemas import declared_types
from streamcheck_parsers.tags import Tag, fill_template, pattern_for_any

_SPACE = re.compile(r"\s*")
_ENTITY = re.compile(r"&#?\w{1,8};")
_PARTIAL_ENTITY = re.compile(r"&#?\w{0,8}\Z")
_STRING_TYPE_NAMES = ("string", "str", "true")


class _ArgumentTags(NamedTuple):
    """The tags of one of the templates for an argument."""

    start_tag: Tag
    """What precedes a value, such as `<parameter={key}>`."""
    end_tag: Tag
    """What follows a value, such as `</parameter>`. It matches only before more markup."""
    leading_padding: str
    trailing_padding: str
    """The whitespace that the template puts after a value, if any."""
    possible_value_end: re.Pattern[str]
    """Finds the next place where one of the tags may start, so that other text is skipped."""


@cache
def _argument_tags(call_format: CallFormat, syntax: Tagged) -> tuple[_ArgumentTags, ...]:
    """Return the tags of each template. One start tag can begin another, so long ones are first."""
    halves = [template.split("{value}") for template in syntax.templates]
    starts = [f"{syntax.separator} {opening}" for opening, _ in halves]
    following = [*map(Tag, starts), *call_format.argument_end_tags]
    all_tags = []
    for opening, closing in sorted(halves, key=lambda half: -len(half[0])):
        end_tag = Tag(closing, followed_by=[tag.template for tag in following])
        leading = opening.removeprefix(opening.rstrip())
        trailing = closing.removesuffix(closing.lstrip())
        prefixes = tuple(
            pad + tag.prefix for pad in (trailing, "") for tag in (end_tag, *following)
        )
        # If no markup precedes a key, the whitespace before it is all that can end a value.
        if not Tag(opening).prefix:
            prefixes += (opening.removesuffix(opening.lstrip()),)
        pattern = pattern_for_any(prefixes + ("&",) * syntax.escapes_values, partial=True)
        all_tags.append(_ArgumentTags(Tag(opening), end_tag, leading, trailing, pattern))
    return tuple(all_tags)


@cache
def _nested_end_tag(syntax: Tagged) -> Tag:
    return Tag(syntax.templates[0].partition("{value}")[2])


class TaggedReader:
    def __init__(self, name: str, call_format: CallFormat, syntax: Tagged, schema: Any) -> None:
        self.name: str | None = name
        self.status = ReadStatus.IN_PROGRESS
        self._has_all_text = False
        """The reply has ended, so that waiting for more text decides nothing."""
        self._call_format, self._syntax, self._schema = call_format, syntax, schema
        self._is_truncated = False
        self._all_tags = _argument_tags(call_format, syntax)
        self._separator = fill_template(syntax.separator).strip()
        self._writer = ArgumentWriter(schema)
        self._seen_keys: set[str] = set()
        self._key = ""
        self._written_as_string: bool | None = None
        self._open_tags: _ArgumentTags | None = None
        """The tags of the argument whose value is being read."""
        self._at_value_start = False
        self._nested_value: NestedValue | None = None
        self._json_value: ValueScanner | None = None
        """With `quotes_strings`, this skips the value's JSON, in which no tag counts."""
        self._json_reader: JsonArgumentsReader | None = None

    def end_reply(self, *, truncated: bool) -> None:
        """No more text will come. In a truncated reply, the value's end tag might still have."""
        self._has_all_text, self._is_truncated = True, truncated

    def scan(self, text: str, at: int, pieces: list[Piece]) -> int:
        while at < len(text) and self.status is ReadStatus.IN_PROGRESS and not self._json_reader:
            if not self._open_tags:
                end = self._scan_between_arguments(text, at, pieces)
            elif self._at_value_start:
                end = self._scan_value_start(self._open_tags, text, at, pieces)
            elif self._nested_value:
                end = self._scan_nested_value(self._nested_value, text, at, pieces)
            elif self._json_value and self._json_value.status is ReadStatus.IN_PROGRESS:
                end = self._add_to_value(text, at, self._json_value.scan(text, at), pieces)
            else:
                end = self._scan_value(self._open_tags, text, at, pieces)
            if end is None:
                break
            at = end
        if self._json_reader:
            at = self._json_reader.scan(text, at, pieces)
            self.status = self._json_reader.status
        return at

    def close_at_end(self, rest: str, pieces: list[Piece]) -> bool:
        """If the format has no end tags, the reply's end closes the call. Say whether it has.

        `rest` is the text that was still waiting for more.
        """
        if self._call_format.end_tags or self._is_truncated or self._json_reader:
            return False
        json_text = ""
        if tags := self._open_tags:
            value = rest.rstrip().removesuffix(fill_template(tags.end_tag.template, key=self._key))
            value = value.removesuffix(tags.trailing_padding)
            json_text = self._writer.add_to_value(json_escape(value)) + self._writer.end_value()
        pieces.append(Piece(PieceKind.ARGUMENTS, rest, json_text + self._writer.close()))
        pieces.append(Piece(PieceKind.ARGUMENTS_COMPLETE, ""))
        self.status = ReadStatus.COMPLETE
        return True

    # Each `_scan_` method returns the offset that it reached, or None if it needs more text.

    def _scan_between_arguments(self, text: str, at: int, pieces: list[Piece]) -> int | None:
        if (space := _SPACE.match(text, at)) and space[0]:
            pieces.append(Piece(PieceKind.CALL_SYNTAX, space[0]))
            return space.end()
        end_tags = self._call_format.argument_end_tags
        if any(tag.pattern.match(text, at) for tag in end_tags):
            pieces += [
                Piece(PieceKind.ARGUMENTS, "", self._writer.close()),
                Piece(PieceKind.ARGUMENTS_COMPLETE, ""),
            ]
            self.status = ReadStatus.COMPLETE
            return at
        if any(tag.partial_pattern.match(text, at) for tag in end_tags):
            return None
        if separator := self._seen_keys and self._separator:
            if text.startswith(separator, at):
                pieces.append(Piece(PieceKind.CALL_SYNTAX, separator))
                return at + len(separator)
            if separator.startswith(text[at : at + len(separator)]):
                return None
        for tags in self._all_tags:
            if found := tags.start_tag.pattern.match(text, at):
                json_text = self._start_argument(tags, found.groupdict())
                pieces.append(Piece(PieceKind.ARGUMENTS, found[0], json_text))
                return found.end()
            if tags.start_tag.partial_pattern.match(text, at):
                return None
        if text[at] == "{" and not self._seen_keys:  # Some models write JSON instead of tags.
            self._json_reader = JsonArgumentsReader("", end_tags)
        else:
            self.status = ReadStatus.MALFORMED
        return at

    def _start_argument(self, tags: _ArgumentTags, fields: dict[str, str]) -> str:
        key = fields["key"].strip()
        if self._syntax.escapes_keys:
            key = key.replace("&quot;", '"').replace("&amp;", "&")
        self._seen_keys.add(key)
        self._key, self._open_tags = key, tags
        type_attribute = fields.get("type") or fields.get("is_string")
        self._written_as_string = type_attribute in _STRING_TYPE_NAMES if type_attribute else None
        if self._syntax.quotes_strings:
            self._written_as_string = False  # The text is then read as a literal, quotes and all.
        syntax = self._syntax
        self._at_value_start = bool(
            tags.leading_padding or syntax.list_item_key or syntax.quotes_strings
        )
        if self._syntax.list_item_key:  # The value's first character shows if it is nested.
            return self._writer.add_key(key)
        return self._writer.add_key(key) + self._start_value()

    def _start_value(self) -> str:
        return self._writer.start_value(written_as_string=self._written_as_string)

    def _scan_value_start(
        self, tags: _ArgumentTags, text: str, at: int, pieces: list[Piece]
    ) -> int | None:
        padding = tags.leading_padding
        if len(text) - at <= len(padding) and padding.startswith(text[at:]):
            return None
        end = at + len(padding) if text.startswith(padding, at) else at
        if self._syntax.quotes_strings and text[end] in '"{[':
            self._json_value = ValueScanner(text[end])
        if item_key := self._syntax.list_item_key:
            end_tag = _nested_end_tag(self._syntax)
            if not end_tag.pattern.match(text, end) and tags.start_tag.pattern.match(text, end):
                self._nested_value = NestedValue(self._key, item_key, tags.start_tag, end_tag)
            elif _is_undecided(tags.start_tag, text, end):
                return None
            else:
                pieces.append(Piece(PieceKind.ARGUMENTS, "", self._start_value()))
        pieces.append(Piece(PieceKind.CALL_SYNTAX, text[at:end]))
        self._at_value_start = False
        return end

    def _scan_nested_value(
        self, value: NestedValue, text: str, at: int, pieces: list[Piece]
    ) -> int | None:
        end, json_text = value.scan(text, at), ""
        if value.is_complete:
            json_text, self._nested_value, self._open_tags = value.to_json(self._schema), None, None
        if end == at:
            return None
        pieces.append(Piece(PieceKind.ARGUMENTS, text[at:end], json_text))
        return end

    def _scan_value(
        self, tags: _ArgumentTags, text: str, at: int, pieces: list[Piece]
    ) -> int | None:
        found = tags.possible_value_end.search(text, at)
        end = found.start() if found else len(text)
        if end == at and self._syntax.escapes_values:
            if entity := _ENTITY.match(text, at):
                import html  # Its table of entities is slow to load, and few formats need it.

                json_text = self._writer.add_to_value(json_escape(html.unescape(entity[0])))
                pieces.append(Piece(PieceKind.ARGUMENTS, entity[0], json_text))
                return entity.end()
            if _PARTIAL_ENTITY.match(text, at):
                return None
        if end == at:  # A tag may start right here.
            padding = tags.trailing_padding
            start = at + len(padding) if text.startswith(padding, at) else at
            closed = tags.end_tag.pattern.match(text, start)
            if closed and "key" in closed.re.groupindex and closed["key"].strip() != self._key:
                closed = None
            is_over = bool(closed) or self._ends_unclosed_value(tags, text, start)
            if is_over:
                end = closed.end() if closed else start
                pieces.append(Piece(PieceKind.ARGUMENTS, text[at:end], self._writer.end_value()))
                self._open_tags = None
                return end
            may_be_padding = len(text) - at < len(padding) and padding.startswith(text[at:])
            if is_over is None or may_be_padding or _is_undecided(tags.end_tag, text, start):
                return None
            end += 1  # No tag ends the value here, so this character is part of it.
        return self._add_to_value(text, at, end, pieces)

    def _add_to_value(self, text: str, at: int, end: int, pieces: list[Piece]) -> int:
        json_text = self._writer.add_to_value(json_escape(text[at:end]))
        pieces.append(Piece(PieceKind.ARGUMENTS, text[at:end], json_text))
        return end

    def _ends_unclosed_value(self, tags: _ArgumentTags, text: str, at: int) -> bool | None:
        """Return whether the model forgot the value's end tag here, or None if that is still open.

        A start tag inside a value counts only if the tool has that parameter, and the call has not
        given it yet.
        """
        for each in self._all_tags:
            if found := each.start_tag.pattern.match(text, at):
                key = found["key"].strip()
                if key not in self._seen_keys and declared_types(self._schema, key):
                    return True
            elif each.start_tag.prefix and each.start_tag.partial_pattern.match(text, at):
                return None
        return not self._is_truncated and self._call_ends_at(tags, text, at)

    def _call_ends_at(self, tags: _ArgumentTags, text: str, at: int) -> bool | None:
        """Return whether the call ends here, inside a value, or None if that is still open.

        A value may quote the call's end tags. So they count only before the next call, at the end
        of the reply or, if there are several in a row, when the value is not closed later.
        """
        call_format, tag_count = self._call_format, 0
        for tag in call_format.end_tags:
            start = _after_space(text, at) if tag_count else at
            if found := tag.pattern.match(text, start):
                at, tag_count = found.end(), tag_count + 1
            elif tag.partial_pattern.match(text, start) and not self._has_all_text:
                return None
        if not tag_count:
            return False
        at = _after_space(text, at)
        if at == len(text):
            return self._has_all_text or None
        for tag in filter(None, (call_format.start_with_section, call_format.start_of_next_call)):
            if tag.pattern.match(text, at):
                return True
            if tag.partial_pattern.match(text, at):
                return self._has_all_text or None
        if tag_count == 1 or tags.end_tag.pattern.search(text, at):
            return False
        return self._has_all_text or None


def _after_space(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at


def _is_undecided(tag: Tag, text: str, at: int) -> bool:
    return bool(tag.partial_pattern.match(text, at)) and not tag.pattern.match(text, at)
