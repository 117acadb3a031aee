"""Converts a value that is itself made of tags, as MiniMax M3 writes lists and objects, to JSON.

    <place><at><item>1</item><item>2</item></at></place>    {"place": {"at": [1, 2]}}

Such a value is converted only when it is complete, since its first tag does not show its type.
"""

from typing import Any, NamedTuple

from streamcheck_parsers.reference.arguments import ArgumentWriter, json_escape, literal_to_json
from streamcheck_parsers.reference.schemas import declared_types, nested_schema
from streamcheck_parsers.tags import Tag

_MAX_DEPTH = 100


class _Element(NamedTuple):
    key: str
    text: list[str]
    children: list["_Element"]


class NestedValue:
    """Follows the tags inside one argument's value, up to the argument's own end tag."""

    def __init__(self, key: str, list_item_key: str, start_tag: Tag, end_tag: Tag) -> None:
        self._list_item_key, self._start_tag, self._end_tag = list_item_key, start_tag, end_tag
        self._root = _Element(key, [], [])
        self._open = [self._root]

    @property
    def is_complete(self) -> bool:
        return not self._open

    def scan(self, text: str, at: int) -> int:
        """Read on from `at`, and return the offset that was reached."""
        tags = self._end_tag, self._start_tag
        while at < len(text) and self._open:
            if found := self._end_tag.pattern.match(text, at):
                self._open.pop()
            elif len(self._open) < _MAX_DEPTH and (
                found := self._start_tag.pattern.match(text, at)
            ):
                self._open[-1].children.append(child := _Element(found["key"].strip(), [], []))
                self._open.append(child)
            elif any(tag.partial_pattern.match(text, at) for tag in tags):
                break
            else:
                self._open[-1].text.append(text[at])
            at = found.end() if found else at + 1
        return at

    def to_json(self, schema: Any) -> str:
        return self._value_of(self._root, self._root.key, schema)

    def _value_of(self, element: _Element, key: str, schema: Any) -> str:
        """`schema` is that of the object in which the element has this key."""
        types, children = declared_types(schema, key), element.children
        if not children:
            return _scalar("".join(element.text), key, schema, types)
        inner = nested_schema(schema, key)
        if "object" not in types and all(each.key == self._list_item_key for each in children):
            return f"[{', '.join(self._value_of(each, 'items', inner) for each in children)}]"
        members = (f'"{json_escape(c.key)}": {self._value_of(c, c.key, inner)}' for c in children)
        return f"{{{', '.join(members)}}}"


def _scalar(text: str, key: str, schema: Any, types: frozenset[str]) -> str:
    if not types:
        return literal_to_json(text) or f'"{json_escape(text)}"'
    writer = ArgumentWriter(schema)
    writer.add_key(key)
    start = writer.start_value(written_as_string=None)
    return start + writer.add_to_value(json_escape(text)) + writer.end_value()
