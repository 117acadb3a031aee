"""Turns a text's snippets into pieces of evidence: events, replies, parts of either, and requests.

The evidence may also be inside string literals: the bytes that a client printed as it read them, or
the lines that a JSON log wraps in its records. So the strings are joined and searched in the same
way.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from streamcheck.sources.assembling import may_hide_text
from streamcheck.sources.pasted.scanning import Snippet, find_snippets
from streamcheck.sources.pasted.shapes import (
    Shape,
    ShapeKind,
    find_shapes,
    whole_shape,
    with_snake_case_keys,
)
from streamcheck.sources.pasted.values import Parsed, parse_value, to_bytes, to_json
from streamcheck.sources.refusals import unsupported_api
from streamcheck.wire.dialects import dialect_of
from streamcheck.wire.sse import DONE

_LINE_END = re.compile(r"\r{0,2}\n|\r")
# What a terminal or an editor adds: an escape sequence such as the colour code `\x1b[36m`, a margin
# of `│` or non-breaking spaces at the start of a line, or a byte order mark.
_DECORATION = re.compile(r"\x1b\[[0-?]*+[ -/]*+[@-~]|^[│\xa0 ]*[│\xa0]|^\ufeff")
# A word that shows that unparsable text was an event, as in `{"id": "c1", "choices": [{"del`.
_EVENT_KEYWORD = re.compile(r"\b(choices|delta|chat\.completion|created_at)\b")
_KEYWORD_SEARCH_LENGTH = 400
# JSON starts like `{"id"`, while Python would print `{'id'`.
_JSON_START = re.compile(r'\{\s*+"')
_CAMEL_CASE_KEY = re.compile(
    r'\b(?:tool[CNE]|finishR|reasoningC|(?:text|Text|args)D|stopR|(?:Choices|Role|Delta)":)'
)
_REPLY_KEYS = frozenset(
    {"delta", "message", "content", "text", "reasoning", "reasoning_content", "tool_calls"}
    | {"function", "arguments", "args", "output", "item", "parts", "partial_json", "response"}
)
"""If something was left out of one of these, the reply's text or calls may be incomplete."""
_TYPED_EVENT_NAMES = (b"message_", b"content_block_", b"response.")
"""In Messages and Responses, an event's name is also its `type`."""
_MAX_STRING_NESTING = 3
"""How many levels of strings inside strings are searched. Printed bytes in a JSON log are two."""
_NO_SHAPE = Shape("repeat", None)


class Piece(Struct, frozen=True, gc=False):
    kind: ShapeKind | Literal["done", "omission", "sse_field", "unknown event", "unread"]
    lines: range
    shape: Shape = _NO_SHAPE
    data: bytes = b""
    """For an event, an error or a reply, its JSON."""
    event_name: bytes = b""
    printed_as: str = ""
    """A log may have each chunk twice, such as after `data:` and as an object. This says which."""
    is_shortened: bool = False
    """Something in it was left out, though perhaps nothing that matters."""
    lacks_text: bool = False
    """What was left out may be some of the reply."""
    is_damaged: bool = False
    """Some of it was not understood."""
    is_labelled: bool = True
    """It names a class or a field that only an API has, and so is not JSON that a model wrote."""


_API_WORD = re.compile(
    r"^[A-Z]|\b(role|delta|tool_calls|choices|index|reasoning\w*|additional_kwargs)\W{0,2}[:=]"
)
# The start of a reply of Anthropic Messages, of which someone has kept only the content.
_CONTENT_BLOCKS = re.compile(r"""\{\s*+["']content["']:\s*+\[\s*+\{\s*+["']type["']""")


def split_lines(data: bytes) -> list[str]:
    """Return the text's lines without their decoration. Invalid bytes are kept as surrogates."""
    text = data.decode(errors="surrogateescape")
    lines = _LINE_END.split(text) if "\r" in text else text.split("\n")
    has_decoration = any(char in text for char in "\x1b│\xa0\ufeff")
    return [_DECORATION.sub("", line) for line in lines] if has_decoration else lines


def collect_pieces(
    lines: Sequence[str], *, reads_broken_events: bool, nesting: int = 0
) -> list[Piece]:
    """Return the pieces in the order of their lines.

    An event that is not valid JSON may be the server's fault. So unless it was plainly shortened,
    it is kept as it is, for the rules to report. With `reads_broken_events` it is read as far as it
    goes instead. `nesting` is the number of string literals that the lines were inside.
    """
    collector = _Collector(reads_broken_events)
    for snippet in find_snippets(lines):
        collector.add(snippet)
    collector.set_aside_truncated_last_event()
    if not collector.strings or nesting == _MAX_STRING_NESTING:
        return collector.pieces
    texts, spans = zip(*collector.strings, strict=True)
    # Strings with no newline at all are lines that lost their endings, to a logger for example.
    # Otherwise they are consecutive pieces of the text, which may end anywhere.
    separator = "" if any("\n" in text for text in texts) else "\n"
    inner_lines = split_lines(to_bytes(separator.join(texts)))
    # For each string, the number of the inner line on which it ends.
    ends = list(accumulate(len(_LINE_END.findall(text + separator)) for text in texts))

    def outer(inner: range) -> range:
        first = bisect_right(ends, inner.start - (not separator))
        last = bisect_right(ends, inner[-1])
        return range(spans[min(first, len(spans) - 1)].start, spans[min(last, len(spans) - 1)].stop)

    inner_pieces = [
        replace(piece, lines=outer(piece.lines), printed_as=f"{piece.printed_as} in a string")
        for piece in collect_pieces(
            inner_lines, reads_broken_events=reads_broken_events, nesting=nesting + 1
        )
    ]
    return sorted(collector.pieces + inner_pieces, key=lambda piece: piece.lines.start)


class _Collector:
    def __init__(self, reads_broken_events: bool) -> None:
        self.pieces: list[Piece] = []
        self.strings: list[tuple[str, range]] = []
        """The contents of the string literals, with their lines."""
        self._reads_broken_events = reads_broken_events
        self._next_event_name = b""
        self._truncated_event: int | None = None
        """If the latest event is truncated, its position among the pieces."""
        self._printed_as = ""
        """How the latest whole event was printed."""

    def add(self, snippet: Snippet) -> None:
        if snippet.kind == "omission":
            self.pieces.append(Piece("omission", snippet.lines))
        elif snippet.kind == "sse_field":
            self.pieces.append(Piece("sse_field", snippet.lines))
            if snippet.text.startswith("event:"):
                self._next_event_name = to_bytes(snippet.text.removeprefix("event:").strip())
        elif snippet.kind == "done":
            self.pieces.append(Piece("done", snippet.lines, data=DONE))
            self._truncated_event = None
        elif snippet.kind == "string":
            if isinstance(text := parse_value(snippet.text).value, str):
                self.strings.append((text, snippet.lines))
        elif snippet.text:
            self._add_value(snippet)
            self._next_event_name = b""

    def set_aside_truncated_last_event(self) -> None:
        """A paste may stop inside an event, which is then no fault of the server's."""
        if self._truncated_event is not None and self._printed_as:
            lines = self.pieces[self._truncated_event].lines
            self.pieces[self._truncated_event] = Piece("unread", lines)

    def _add_value(self, snippet: Snippet) -> None:
        text, parsed = snippet.text, parse_value(snippet.text)
        if parsed.is_json and dialect_of(parsed.value):  # Nearly every line of a long log is this.
            self._truncated_event = None
            self._printed_as = "sse" if snippet.follows_data else "json"
            data, name = to_bytes(text), self._next_event_name
            self.pieces.append(
                Piece("event", snippet.lines, _NO_SHAPE, data, name, self._printed_as)
            )
            return
        if snippet.follows_data and parsed.shortened_keys and isinstance(parsed.value, dict):
            if self._next_event_name.startswith(_TYPED_EVENT_NAMES):
                parsed.value.setdefault("type", self._next_event_name.decode(errors="replace"))
            elif not (parsed.value or parsed.is_truncated):  # All that is left is `data: {...}`.
                self.pieces.append(Piece("omission", snippet.lines))
                return
        pieces = list(self._pieces_in(snippet, parsed))
        has_event = any(piece.kind == "event" for piece in pieces)
        is_explained = not parsed.is_truncated and (parsed.shortened_keys or not _is_sse(snippet))
        is_broken = not (parsed.is_json or is_explained or self._reads_broken_events)
        if snippet.follows_data:
            is_event = has_event or not pieces
        else:  # A logger may have truncated it. Keeping it keeps the later chunks' numbers.
            is_event = is_broken and bool(self._printed_as) and (has_event or not pieces)
            is_event = is_event and bool(_EVENT_KEYWORD.search(text[:_KEYWORD_SEARCH_LENGTH]))
        if is_event and (is_broken or not pieces):
            printed_as = "sse" if snippet.follows_data else self._printed_as
            data, name = to_bytes(text), self._next_event_name
            is_truncated = snippet.kind == "unclosed" and name != b"error"  # That need not be JSON.
            self._truncated_event = len(self.pieces) if is_truncated else None
            pieces = [Piece("unknown event", snippet.lines, _NO_SHAPE, data, name, printed_as)]
            if parsed.is_json and name != b"error" and may_hide_text(data):
                pieces.append(Piece("unread", snippet.lines))
        elif has_event:
            self._truncated_event, self._printed_as = None, pieces[0].printed_as
        self.pieces += pieces

    def _pieces_in(self, snippet: Snippet, parsed: Parsed) -> Iterator[Piece]:
        text, value = snippet.text, parsed.value
        is_whole = (whole := whole_shape(value)) is not None
        if not is_whole and unsupported_api(text):
            yield Piece("unread", snippet.lines)
            return
        is_as_sent = parsed.is_json and is_whole
        if not is_as_sent and _CAMEL_CASE_KEY.search(text):
            value, whole = with_snake_case_keys(value), None
        is_labelled = not is_whole and bool(_API_WORD.search(text) or _CONTENT_BLOCKS.match(text))
        syntax = "json" if _JSON_START.match(text) else "repr"
        for shape in [whole] if whole else find_shapes(value):
            if shape.kind == "string":
                self.strings.append((shape.value, snippet.lines))
                continue
            has_data = shape.kind in ("event", "error", "reply")
            is_part = not has_data and shape.kind != "request"
            data = to_bytes(text) if is_as_sent else to_json(shape.value) if has_data else b""
            shortened = parsed.shortened_keys
            yield Piece(
                shape.kind,
                snippet.lines,
                _NO_SHAPE if has_data else shape,
                data,
                self._next_event_name,
                printed_as="sse" if snippet.follows_data else syntax,
                is_shortened=bool(shortened),
                lacks_text=bool(shortened & _REPLY_KEYS) or (is_part and "" in shortened),
                is_damaged=parsed.is_damaged or parsed.is_truncated,
                is_labelled=not is_part or is_labelled,
            )


def _is_sse(snippet: Snippet) -> bool:
    """Say whether the snippet is meant to be JSON from a server, and not an object's repr."""
    return snippet.follows_data and bool(_JSON_START.match(snippet.text))
