"""Server-sent events and JSON lines, cut on bytes: text methods also split at U+2028."""

import re
from collections.abc import Iterator
from itertools import repeat

import msgspec

from streamcheck.wire.payloads import MAX_EVENT_BYTES, too_large

DONE = b"[DONE]"
_PLAIN = re.compile(rb"(?:data: \{.*+(?<=\})\n\n)++")
_SLICE = 1 << 18
_RETURN = ord("\r")

Event = tuple[bytes, bytes]
"""Its data and its name."""


class EventReader:
    """Gives the same events however the bytes were cut."""

    def __init__(self) -> None:
        self.strays = 0
        """How many lines were no part of an event, and no comment."""
        self._idle = True
        self._line = bytearray()
        self._after_return = False
        self._data: list[bytes] = []
        self._size = 0
        self._name = b""

    def plain(self, data: bytes) -> list[Event]:
        """Return the events of a read that has only whole ones of one line each, as most have."""
        if self._idle and _PLAIN.fullmatch(data) and _RETURN not in data:
            return list(zip(data[6:-2].split(b"\n\ndata: "), repeat(b"")))
        return []

    def feed(self, data: bytes) -> list[Event]:
        if (events := self.plain(data)) or not data:
            return events
        if self._after_return:
            data = data.removeprefix(b"\n")
        self._after_return = data.endswith(b"\r")
        lines = data.splitlines()
        rest = lines.pop() if data and not data.endswith((b"\r", b"\n")) else b""
        if lines and self._line:
            lines[0], self._line = bytes(self._line) + lines[0], bytearray()
        self._line += rest
        for line in lines:
            self._read_line(line, events)
        if self._size + len(self._line) > MAX_EVENT_BYTES:
            raise too_large()
        self._idle = not (self._line or self._data or self._name or self._after_return)
        return events

    def finish(self) -> list[Event]:
        """Return the last event if only its blank line is missing. One cut short is dropped."""
        self._after_return = False
        last, self._line = bytes(self._line), bytearray()
        events: list[Event] = []
        if last.lstrip().startswith(b"{") and not is_json(last):
            self.strays += 1
        elif last:
            self._read_line(last, events)
        if self._is_whole():
            self._dispatch(events)
        self.strays += len(self._data)
        return events

    def _read_line(self, line: bytes, events: list[Event]) -> None:
        line = line.strip()
        name, _, value = line.partition(b":")
        if not line:
            self._dispatch(events)
        # llama.cpp has sent errors in a field of their own.
        elif name in (b"data", b"error", b"event"):
            # A saved stream may have lost its blank lines, to grep for example.
            if self._is_whole():
                self._dispatch(events)
            if name != b"event":
                self._add(value.lstrip())
            if name != b"data":
                self._name = value.lstrip() if name == b"event" else name
        elif line.startswith(b'{"') and (not self._data or self._is_whole()):
            self._dispatch(events)
            events.append((line, b""))
        elif name not in (b"", b"id", b"retry"):
            self.strays += 1

    def _add(self, data: bytes) -> None:
        self._data.append(data)
        self._size += len(data) + 1

    def _is_whole(self) -> bool:
        return len(self._data) == 1 and (self._data[0] == DONE or is_json(self._data[0]))

    def _dispatch(self, events: list[Event]) -> None:
        if data := b"\n".join(self._data).strip():
            events.append((data, self._name))
        self._data, self._size, self._name = [], 0, b""


def is_json(data: bytes) -> bool:
    try:
        return bool(msgspec.json.decode(data, type=msgspec.Raw))
    except (ValueError, RecursionError):
        return False


def slices(data: bytes) -> Iterator[bytes]:
    """Cut a file into small reads, of whole events if possible, so that it is never copied."""
    at = 0
    while at < len(data):
        last = data.rfind(b"\n\n", at, at + _SLICE)
        stop = at + _SLICE if last < 0 else last + 2
        yield data[at:stop]
        at = stop
