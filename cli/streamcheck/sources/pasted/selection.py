"""Decides which of the snippets in a text are a stream's events.

A log may hold one stream twice, as raw `data:` lines and as parsed objects, for example. So each
candidate event is labelled with the format that it was printed in, and only the format with the
most events is kept.

The stream may also be inside string literals: the bytes that a client printed as it read them, or
the lines that a JSON log wraps in its records. So the strings are joined and searched in the same
way, and that result is used if it has more events.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from streamcheck.errors import StreamcheckError
from streamcheck.sources.pasted.reprs import parse_repr
from streamcheck.sources.pasted.scanning import Snippet, find_snippets
from streamcheck.wire.dialects import dialect_of
from streamcheck.wire.payloads import json_or_none
from streamcheck.wire.sse import DONE, Event

_NON_EMPTY_LINE = re.compile(rb"[^\r\n]++")
# What a terminal or an editor adds: an escape sequence such as the colour code `\x1b[36m`, a margin
# of `│` or non-breaking spaces at the start of a line, or a byte order mark.
_DECORATION = re.compile(r"\x1b\[[0-?]*+[ -/]*+[@-~]|^[│\xa0 ]*[│\xa0]|^\ufeff")
# A line such as `],` or `> `, which is not worth counting as an ignored line.
_ONLY_PUNCTUATION = re.compile(r"[\s>\[\],]*+")
_LOG_TEXT_FIELDS = frozenset(
    {"log", "MESSAGE", "message", "msg", "data", "line", "text", "textPayload"}
)
"""The fields in which JSON logs, such as Docker's and journald's, keep the line that was logged."""
# A word that shows that unparsable text was an event, as in `{"id": "c1", "choices": [{"del`.
_EVENT_KEYWORD = re.compile(r"\b(choices|delta|chat\.completion|created_at)\b")
_KEYWORD_SEARCH_LENGTH = 400
# JSON starts like `{"id"`, while Python would print `{'id'`.
_JSON_START = re.compile(r'\{\s*+"')
_MAX_STRING_NESTING = 3
"""How many levels of strings inside strings are searched. Printed bytes in a JSON log are two."""

_EventFormat = Literal[
    "sse",  # After `data:`.
    "json",  # JSON with no `data:` before it.
    "repr",  # A Python dict or an SDK's object.
    "choice",  # Only one entry of a chunk's `choices` was printed.
    "delta",  # Only a choice's delta was printed.
    "any",  # `[DONE]`, or an error with no `data:` before it. These go with every format.
]


@dataclass
class PastedStream:
    events: list[Event]
    ignored_lines: int
    """How many lines are not part of the stream, not counting those with only punctuation."""
    has_omission: bool
    """Whether a line such as `...` between two events says that some were left out."""
    request: dict[str, Any] | None
    """The body of a streaming request, if the text has exactly one."""
    only_deltas: bool
    """Whether only the deltas were printed, and not the chunks around them."""


class _Candidate(NamedTuple):
    """An event that was found in the text, and that may or may not belong to the stream."""

    format: _EventFormat
    event: Event
    lines: range


def find_stream(data: bytes, nesting: int = 0) -> PastedStream:
    """Return the stream in a text, which has no events if none was found.

    `nesting` is the number of string literals that `data` was inside.
    """
    collector = _Collector()
    for snippet in find_snippets(collector.clean_lines(data)):
        collector.add(snippet)
    stream = collector.select_stream()
    if collector.strings and nesting < _MAX_STRING_NESTING:
        # Strings with no newline at all are lines that lost their endings, to a logger for example.
        # Otherwise they are consecutive pieces of the text, which may end anywhere.
        separator = b"" if any(b"\n" in string for string in collector.strings) else b"\n"
        inner = find_stream(separator.join(collector.strings), nesting + 1)
        request = stream.request or inner.request
        if len(inner.events) > len(stream.events):
            inner.ignored_lines += collector.count_lines_outside(collector.string_lines)
            stream = inner
        stream.request = request
    return stream


class _Collector:
    """Sorts one text's snippets into candidate events, strings and requests."""

    def __init__(self) -> None:
        self.strings: list[bytes] = []
        """The contents of the string literals, which may hold the stream."""
        self.string_lines: list[range] = []
        self._line_has_text = bytearray()
        """For each line, 1 if it has more than punctuation, or else 0."""
        self._candidates: list[_Candidate] = []
        self._error_formats: dict[int, _EventFormat] = {}
        """For each error that is a candidate of the format "any", its index among the candidates
        and the format that it was printed in."""
        self._sse_field_lines: list[range] = []
        self._omission_lines: list[int] = []
        self._requests: list[dict[str, Any]] = []
        self._next_event_name = b""

    def clean_lines(self, data: bytes) -> Iterator[str]:
        """Yield the non-empty lines without their decoration, and note which of them have text."""
        for found in _NON_EMPTY_LINE.finditer(data):
            line = _DECORATION.sub("", found[0].decode(errors="surrogateescape"))
            self._line_has_text.append(not _ONLY_PUNCTUATION.fullmatch(line))
            yield line

    def add(self, snippet: Snippet) -> None:
        if snippet.kind == "omission":
            self._omission_lines.append(snippet.lines.start)
        elif snippet.kind == "sse_field":
            self._sse_field_lines.append(snippet.lines)
            if snippet.text.startswith("event:"):
                self._next_event_name = _to_bytes(snippet.text.removeprefix("event:").strip())
        elif snippet.kind == "done":
            self._add_candidate("any", DONE, snippet)
        else:
            self._add_value(snippet)

    def _add_value(self, snippet: Snippet) -> None:
        text = snippet.text
        syntax, value = (None, None) if snippet.kind == "malformed" else _parse_json_or_repr(text)
        looks_like_json = _JSON_START.match(text)
        if snippet.follows_data and text:
            # Invalid JSON may be the server's fault, so it is kept even if Python can parse it.
            is_repr = syntax == "repr" and not looks_like_json
            self._add_candidate("sse", _to_json(value) if is_repr else _to_bytes(text), snippet)
        elif isinstance(value, str | bytes):
            self._add_string(value, snippet)
        elif syntax == "json" and _is_event(value):
            self._add_bare_event(value, "json", _to_bytes(text), snippet)
        elif _is_choice(value):
            self._add_candidate("choice", _to_json({"choices": [value]}), snippet)
        elif _is_delta(value, text):
            self._add_candidate("delta", _to_json({"choices": [{"delta": value}]}), snippet)
        elif syntax:
            self._search_inside(value, "json" if looks_like_json else syntax, snippet)
        elif self._candidates and _EVENT_KEYWORD.search(text[:_KEYWORD_SEARCH_LENGTH]):
            # A logger may have truncated this event. Keeping it keeps the later chunks' numbers.
            self._add_candidate(self._candidates[-1].format, _to_bytes(text), snippet)

    def _search_inside(self, value: object, event_format: _EventFormat, snippet: Snippet) -> None:
        """Collect the events, logged lines and requests at any depth of a parsed value."""
        if _is_event(value):
            self._add_bare_event(value, event_format, _to_json(value), snippet)
        elif isinstance(value, list):
            for item in value:
                self._search_inside(item, event_format, snippet)
        elif isinstance(value, str) and value.startswith(("data:", "event:", '{"')):
            self._add_string(value, snippet)
        elif isinstance(value, dict):
            if value.get("type") == "streamcheck":
                raise StreamcheckError("this is a recording with other text before its first line")
            is_request = "model" in value and value.keys() & {"messages", "prompt", "input"}
            if is_request:
                if value.get("stream") is True:
                    self._requests.append(value)
                return
            for name, item in value.items():
                if name in _LOG_TEXT_FIELDS and isinstance(item, str):
                    self._add_string(item, snippet)
                else:
                    self._search_inside(item, event_format, snippet)

    def _add_bare_event(
        self, value: object, event_format: _EventFormat, data: bytes, snippet: Snippet
    ) -> None:
        """Add an event with no `data:` before it. An error may end a stream of another format."""
        if _is_error(value):
            self._error_formats[len(self._candidates)] = event_format
            event_format = "any"
        self._add_candidate(event_format, data, snippet)

    def _add_candidate(self, event_format: _EventFormat, data: bytes, snippet: Snippet) -> None:
        event = data, self._next_event_name
        self._candidates.append(_Candidate(event_format, event, snippet.lines))
        self._next_event_name = b""

    def _add_string(self, text: str | bytes, snippet: Snippet) -> None:
        self.strings.append(text if isinstance(text, bytes) else _to_bytes(text))
        self.string_lines.append(snippet.lines)

    def select_stream(self) -> PastedStream:
        """Return the stream that the candidates of the most common format make up."""
        stream_format = self._most_common_format()
        unrelated_errors = self._unrelated_errors(stream_format)
        kept = [
            candidate
            for index, candidate in enumerate(self._candidates)
            if candidate.format in (stream_format, "any") and index not in unrelated_errors
        ]
        if kept and _is_truncated(kept[-1].event):  # A paste may stop inside an event.
            kept.pop()
        event_lines = [candidate.lines for candidate in kept]
        has_omission = bool(kept) and any(
            event_lines[0].start < line < event_lines[-1].start for line in self._omission_lines
        )
        return PastedStream(
            events=[candidate.event for candidate in kept],
            ignored_lines=self.count_lines_outside(event_lines + self._sse_field_lines),
            has_omission=has_omission,
            request=self._requests[0] if len(self._requests) == 1 else None,
            only_deltas=stream_format == "delta",
        )

    def _most_common_format(self) -> _EventFormat:
        """In a tie, prefer what is closest to the wire: SSE first, and then complete chunks."""
        counts = Counter(each.format for each in self._candidates if each.format != "any")
        return max(
            counts,
            key=lambda each: (counts[each], each == "sse", each not in ("choice", "delta")),
            default="any",
        )

    def _unrelated_errors(self, stream_format: _EventFormat) -> set[int]:
        """Return the indexes of the errors that belong to some other request.

        Those are the errors before the stream, and the errors inside it that have another format.
        """
        if stream_format == "any":
            return set()
        in_stream = [n for n, each in enumerate(self._candidates) if each.format == stream_format]
        first, last = in_stream[0], in_stream[-1]
        return {
            index
            for index, error_format in self._error_formats.items()
            if index < first or (index < last and error_format != stream_format)
        }

    def count_lines_outside(self, spans: list[range]) -> int:
        """Count the lines that have text and are in none of these spans."""
        remaining = self._line_has_text.copy()
        for span in spans:
            remaining[span.start : span.stop] = bytes(len(span))  # This sets them to 0.
        return remaining.count(1)


def _parse_json_or_repr(text: str) -> tuple[Literal["json", "repr"] | None, object]:
    """Return the syntax that the text is in and its value, or two Nones if it is in neither."""
    try:
        return "json", json.loads(text)
    except ValueError:
        pass
    try:
        return "repr", parse_repr(text)
    except ValueError:
        return None, None


def _is_choice(value: object) -> bool:
    """Recognise what `print(chunk.choices[0])` prints."""
    match value:
        case {"delta": dict(), "index": int(), "finish_reason": _}:
            return True
    return False


def _is_delta(value: object, text: str) -> bool:
    """Recognise what `print(chunk.choices[0].delta)` prints, by the name of its class."""
    class_names = "ChoiceDelta(", "DeltaMessage(", "Delta(content="
    return isinstance(value, dict) and text.startswith(class_names)


def _is_truncated(event: Event) -> bool:
    data, name = event
    if data == DONE or name == b"error":  # These need not be JSON.
        return False
    is_closed = data.endswith(b"}") and data.count(b"{") == data.count(b"}")
    return not is_closed and json_or_none(data) is None


def _is_event(value: object) -> bool:
    match value:
        case {"choices": [{"message": _} as choice, *_]} if "delta" not in choice:
            return False  # This is a non-streamed reply.
        case {"choices": list()} | {"type": "ping" | "keepalive"}:
            return True
    return bool(dialect_of(value)) or _is_error(value)


def _is_error(value: object) -> bool:
    """Recognise a server's error. A log record may have an `error` too, but among other fields."""
    match value:
        case (
            {"object": "error"} | {"type": "error", "error": dict()} | {"type": "error", "code": _}
        ):
            return True
        case {"error": dict() | str(), **other_fields}:
            return not other_fields
    return False


def _to_bytes(text: str) -> bytes:
    """Encode text as UTF-8, restoring any invalid bytes that the file had."""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="backslashreplace")


def _to_json(value: object) -> bytes:
    return _to_bytes(json.dumps(value, ensure_ascii=False, default=repr))
