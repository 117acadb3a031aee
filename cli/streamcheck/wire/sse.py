"""Server-sent events, cut on bytes: text methods also split at U+2028, which JSON may hold."""

from typing import NamedTuple

import msgspec

DONE = b"[DONE]"


class Event(NamedTuple):
    data: bytes
    name: bytes = b""


class EventReader:
    """Gives the same events however the bytes were cut."""

    def __init__(self) -> None:
        self._line: list[bytes] = []
        self._after_return = False
        self._data: list[bytes] = []
        self._name = b""

    def feed(self, data: bytes) -> list[Event]:
        if not data:
            return []
        if self._after_return:
            data = data.removeprefix(b"\n")
        self._after_return = data.endswith(b"\r")
        events: list[Event] = []
        lines = data.splitlines()
        rest = lines.pop() if data and not data.endswith((b"\r", b"\n")) else b""
        if lines and self._line:
            lines[0], self._line = b"".join([*self._line, lines[0]]), []
        if rest:
            self._line.append(rest)
        for line in lines:
            self._read_line(line, events)
        return events

    def finish(self) -> list[Event]:
        """Return the last event if only its blank line is missing. One cut short is dropped."""
        self._after_return = False
        events = self.feed(b"\n") if self._line else []
        if self._is_whole():
            self._dispatch(events)
        return events

    def _read_line(self, line: bytes, events: list[Event]) -> None:
        name, _, value = line.strip().partition(b":")
        if name in (b"data", b"error"):  # llama.cpp has sent errors in a field of their own.
            # A saved stream may have lost its blank lines, to grep for example.
            if self._is_whole():
                self._dispatch(events)
            self._data.append(value.lstrip())
            if name == b"error":
                self._name = name
        elif name == b"event":
            if self._is_whole():
                self._dispatch(events)
            self._name = value.lstrip()
        elif not line.strip():
            self._dispatch(events)

    def _is_whole(self) -> bool:
        if len(self._data) != 1:
            return False
        try:
            return self._data[0] == DONE or bool(
                msgspec.json.decode(self._data[0], type=msgspec.Raw)
            )
        except (msgspec.DecodeError, RecursionError):
            return False

    def _dispatch(self, events: list[Event]) -> None:
        if data := b"\n".join(self._data).strip():
            events.append(Event(data, self._name))
        self._data, self._name = [], b""
