"""Decides which of the values in a text are a stream's events.

A log may hold one stream twice, as raw lines and as parsed objects, so events are gathered by form
and the fullest form wins. Strings are put together and searched again: they may be the stream's
bytes as a client read them, or the lines that a JSON log wraps.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from streamcheck.errors import StreamcheckError
from streamcheck.sources.pasted.reprs import read_repr
from streamcheck.sources.pasted.scanning import Found, scan
from streamcheck.wire.dialects import dialect_of
from streamcheck.wire.payloads import value_of
from streamcheck.wire.sse import DONE, Event

_LINE = re.compile(rb"[^\r\n]++")
_DECORATION = re.compile(r"\x1b\[[0-?]*+[ -/]*+[@-~]|^[│\xa0 ]*[│\xa0]|^\ufeff")
_PUNCTUATION = re.compile(r"[\s>\[\],]*+")
_LOG_FIELDS = frozenset({"log", "MESSAGE", "message", "msg", "data", "line", "text", "textPayload"})
_EVENT_WORDS = re.compile(r"\b(choices|delta|chat\.completion|created_at)\b")
_JSON_START = re.compile(r'\{\s*+"')
_MOST_WRAPPINGS = 3


@dataclass
class Gathered:
    events: list[Event] = field(default_factory=list)
    passed_over: int = 0
    has_gap: bool = False
    """Someone left lines out between two events, and said so."""
    request: dict[str, Any] | None = None
    only_deltas: bool = False


def gather(data: bytes, wrappings: int = 0) -> Gathered:
    text = _Text()
    for found in scan(text.lines(data)):
        text.add(found)
    gathered = text.fullest()
    if text.strings and wrappings < _MOST_WRAPPINGS:
        # Lines lose their ends on the way to a log, and reads of any other size keep them.
        joint = b"" if any(b"\n" in piece for piece in text.strings) else b"\n"
        inner = gather(joint.join(text.strings), wrappings + 1)
        request = gathered.request or inner.request
        if len(inner.events) > len(gathered.events):
            inner.passed_over += text.count_others(text.string_lines)
            gathered = inner
        gathered.request = request
    return gathered


class _Text:
    def __init__(self) -> None:
        self.strings: list[bytes] = []
        self.string_lines: list[range] = []
        self._worded = bytearray()
        """For each line, whether it has more than punctuation."""
        self._events: list[tuple[str, Event, range]] = []
        """With its form. One of no form goes with any."""
        self._errors: dict[int, str] = {}
        """The form of each error among those that did not follow `data:`, by its place."""
        self._framing: list[range] = []
        self._gaps: list[int] = []
        self._requests: list[dict[str, Any]] = []
        self._name = b""

    def lines(self, data: bytes) -> Iterator[str]:
        for found in _LINE.finditer(data):
            line = _DECORATION.sub("", found[0].decode(errors="surrogateescape"))
            self._worded.append(not _PUNCTUATION.fullmatch(line))
            yield line

    def add(self, found: Found) -> None:
        if found.kind == "gap":
            self._gaps.append(found.lines.start)
        elif found.kind == "field":
            self._framing.append(found.lines)
            if found.text.startswith("event:"):
                self._name = _bytes(found.text[6:].strip())
        elif found.kind == "done":
            self._add_event("", DONE, found)
        else:
            self._add_value(found)

    def _add_value(self, found: Found) -> None:
        form, value = ("broken", None) if found.kind == "broken" else _parsed(found.text)
        looks_json = _JSON_START.match(found.text)
        if found.is_data and found.text:
            # What a server sent is not mended, though Python could read it.
            is_repr = form == "repr" and not looks_json
            self._add_event("data", _json(value) if is_repr else _bytes(found.text), found)
        elif isinstance(value, str | bytes):
            self._add_string(value, found)
        elif form == "json" and _is_event(value):
            self._add_bare(value, form, _bytes(found.text), found)
        elif choice := _as_choice(value, found.text):
            self._add_event(
                "choice" if choice is value else "delta", _json({"choices": [choice]}), found
            )
        elif form == "broken" and self._events and _EVENT_WORDS.search(found.text[:400]):
            self._add_event(self._events[-1][0], _bytes(found.text), found)
        else:
            self._search(value, "json" if looks_json else form, found)

    def _search(self, value: object, form: str, found: Found) -> None:
        if _is_event(value):
            self._add_bare(value, form, _json(value), found)
        elif isinstance(value, list):
            for item in value:
                self._search(item, form, found)
        elif isinstance(value, str) and value.startswith(("data:", "event:", '{"')):
            self._add_string(value, found)
        elif isinstance(value, dict):
            if value.get("type") == "streamcheck":
                raise StreamcheckError("this is a recording with other text before its first line")
            if "model" in value and value.keys() & {"messages", "prompt", "input"}:
                self._requests += [value] if value.get("stream") is True else []
                return
            for name, item in value.items():
                if name in _LOG_FIELDS and isinstance(item, str):
                    self._add_string(item, found)
                else:
                    self._search(item, form, found)

    def _add_bare(self, value: object, form: str, data: bytes, found: Found) -> None:
        if _is_error(value):
            self._errors[len(self._events)], form = form, ""
        self._add_event(form, data, found)

    def _add_event(self, form: str, data: bytes, found: Found) -> None:
        self._events.append((form, (data, self._name), found.lines))
        self._name = b""

    def _add_string(self, text: str | bytes, found: Found) -> None:
        self.strings.append(text if isinstance(text, bytes) else _bytes(text))
        self.string_lines.append(found.lines)

    def fullest(self) -> Gathered:
        sizes: dict[str, int] = defaultdict(int)
        for form, _, _ in self._events:
            sizes[form] += bool(form)
        best = max(
            sizes,
            key=lambda form: (sizes[form], form == "data", form not in ("choice", "delta")),
            default="",
        )
        own = [n for n, (form, _, _) in enumerate(self._events) if form and form == best] or [-1]
        # An error before the stream, or of another form inside it, is some other request's.
        strays = {
            n for n, form in self._errors.items() if n < own[0] or (n < own[-1] and form != best)
        }
        kept = [
            (event, lines)
            for n, (form, event, lines) in enumerate(self._events)
            if form in (best, "") and n not in strays
        ]
        if kept and _is_cut_short(kept[-1][0]):
            kept.pop()
        spans = [lines for _, lines in kept]
        return Gathered(
            [event for event, _ in kept],
            self.count_others(spans + self._framing),
            bool(spans) and any(spans[0].start < gap < spans[-1].start for gap in self._gaps),
            self._requests[0] if len(self._requests) == 1 else None,
            best == "delta",
        )

    def count_others(self, spans: list[range]) -> int:
        others = self._worded.copy()
        for span in spans:
            others[span.start : span.stop] = bytes(len(span))
        return others.count(1)


def _parsed(text: str) -> tuple[str, object]:
    try:
        return "json", json.loads(text)
    except ValueError:
        pass
    try:
        return "repr", read_repr(text)
    except ValueError:
        return "broken", None


def _as_choice(value: object, text: str) -> object:
    """People also print just a chunk's choice, or just its delta."""
    match value:
        case {"delta": dict(), "index": int(), "finish_reason": _}:
            return value
        case dict() if text.startswith(("ChoiceDelta(", "DeltaMessage(", "Delta(content=")):
            return {"delta": value}
    return None


def _is_cut_short(event: Event) -> bool:
    data, name = event
    if data == DONE or name == b"error":
        return False
    is_closed = data.endswith(b"}") and data.count(b"{") == data.count(b"}")
    return not is_closed and value_of(data) is None


def _is_event(value: object) -> bool:
    match value:
        case {"choices": [{"message": _} as choice, *_]} if "delta" not in choice:
            return False
        case {"choices": list()} | {"type": "ping" | "keepalive"}:
            return True
    return bool(dialect_of(value)) or _is_error(value)


def _is_error(value: object) -> bool:
    """A log's own records have a field of that name too, among others."""
    match value:
        case (
            {"object": "error"} | {"type": "error", "error": dict()} | {"type": "error", "code": _}
        ):
            return True
        case {"error": dict() | str(), **others}:
            return not others
    return False


def _bytes(text: str) -> bytes:
    """Bytes that were not UTF-8 come back as they were."""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="backslashreplace")


def _json(value: object) -> bytes:
    return _bytes(json.dumps(value, ensure_ascii=False, default=repr))
