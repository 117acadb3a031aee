"""Splits a response's bytes into events, which are server-sent events (SSE) or JSON lines.

The splitting is done on bytes, because `str.splitlines` also splits at characters such as U+2028,
which may appear inside a JSON string.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat

import msgspec

from streamcheck.wire.payloads import MAX_EVENT_BYTES, event_too_large_error

DONE = b"[DONE]"
# One or more events of a single line each, and nothing else: `data: {…}\n\ndata: {…}\n\n`.
_ONLY_SIMPLE_EVENTS = re.compile(rb"(?:data: \{.*+(?<=\})\n\n)++")
_MAX_READ_BYTES = 1 << 18
_CARRIAGE_RETURN, _LINE_FEED = b"\r\n"

Event = tuple[bytes, bytes]
"""An event's data, then its name from the `event:` line, which is usually empty. A plain tuple is
quicker to build than a named one."""


class EventReader:
    """Collects events from reads of any size. How the bytes are split does not change the events.

    It accepts more than the SSE standard does: JSON lines, and events with no blank line between.
    """

    def __init__(self) -> None:
        self.ignored_lines = 0
        """How many lines were neither part of an event nor an SSE comment."""
        self._between_events = True
        self._partial_line = bytearray()
        self._ended_with_cr = False
        """The previous read ended with CR, so an LF that comes next is the same line ending."""

        # These hold the event that is being collected.
        self._data_lines: list[bytes] = []
        self._data_size = 0
        self._event_name = b""

    def split_simple_events(self, data: bytes) -> list[bytes]:
        """Return each event's data, if a read has only complete `data: {…}` events of one line.

        This is the fast path, and nearly every read takes it. One regular expression and one
        `split` replace the Python code that `feed` runs for each line. For any other read the
        result is empty. No state changes in either case.
        """
        if (
            self._between_events
            and _ONLY_SIMPLE_EVENTS.fullmatch(data)
            and _CARRIAGE_RETURN not in data
        ):
            # The slice drops the first "data: " and the last "\n\n".
            return data[6:-2].split(b"\n\ndata: ")
        return []

    def unwrap_each(self, reads: Sequence[bytes]) -> list[bytes]:
        """Return each read's data, if every read is exactly one event of one `data:` line.

        Most recordings have such reads. Testing them together is quicker still than
        `split_simple_events`, but the data is not stripped, and may be empty. No state changes.
        """
        payloads = [read[6:-2] for read in reads]
        all_data = b"".join(payloads)
        if not self._between_events or _LINE_FEED in all_data or _CARRIAGE_RETURN in all_data:
            return []
        wrapped_again = b"data: %b\n\n" % b"\n\ndata: ".join(payloads)
        return payloads if wrapped_again == b"".join(reads) else []

    def feed(self, data: bytes) -> list[Event]:
        """Return the events that this read completes, and keep the rest for the next read."""
        if (payloads := self.split_simple_events(data)) or not data:
            return unnamed_events(payloads)
        events: list[Event] = []
        if self._ended_with_cr:
            data = data.removeprefix(b"\n")
        self._ended_with_cr = data.endswith(b"\r")
        lines = data.splitlines()
        unfinished = lines.pop() if data and not data.endswith((b"\r", b"\n")) else b""
        if lines and self._partial_line:
            lines[0] = bytes(self._partial_line) + lines[0]
            self._partial_line = bytearray()
        self._partial_line += unfinished
        for line in lines:
            self._read_line(line, events)
        if self._data_size + len(self._partial_line) > MAX_EVENT_BYTES:
            raise event_too_large_error()
        self._between_events = not (
            self._partial_line or self._data_lines or self._event_name or self._ended_with_cr
        )
        return events

    def finish(self) -> list[Event]:
        """End the stream, and return the last event if it lacks only its line endings.

        A truncated event is dropped, and counted in `ignored_lines`.
        """
        self._ended_with_cr = False
        last_line, self._partial_line = bytes(self._partial_line), bytearray()
        events: list[Event] = []
        if last_line.lstrip().startswith(b"{") and not is_json(last_line):
            self.ignored_lines += 1
        elif last_line:
            self._read_line(last_line, events)
        if self._data_is_complete():
            self._end_event(events)
        self.ignored_lines += len(self._data_lines)
        return events

    def _read_line(self, line: bytes, events: list[Event]) -> None:
        """Read one line, and append any event that it completes to `events`."""
        line = line.strip()
        field, _, value = line.partition(b":")
        if not line:
            self._end_event(events)
        elif field in (b"data", b"event", b"error"):
            # A saved stream may have lost its blank lines, to grep for example.
            if self._data_is_complete():
                self._end_event(events)
            if field == b"data":
                self._add_data(value.lstrip())
            elif field == b"event":
                self._event_name = value.lstrip()
            else:  # Some releases of llama.cpp send `error: {…}`, which is not a field of SSE.
                self._add_data(value.lstrip())
                self._event_name = b"error"
        elif line.startswith(b'{"') and (not self._data_lines or self._data_is_complete()):
            self._end_event(events)
            events.append((line, b""))  # A JSON line is an event by itself.
        elif field not in (b"", b"id", b"retry"):  # An SSE comment starts with the colon.
            self.ignored_lines += 1

    def _add_data(self, data: bytes) -> None:
        self._data_lines.append(data)
        self._data_size += len(data) + 1

    def _data_is_complete(self) -> bool:
        """Whether the data so far is one line that needs no more: valid JSON, or `[DONE]`."""
        lines = self._data_lines
        return len(lines) == 1 and (lines[0] == DONE or is_json(lines[0]))

    def _end_event(self, events: list[Event]) -> None:
        if data := b"\n".join(self._data_lines).strip():
            events.append((data, self._event_name))
        self._data_lines, self._data_size, self._event_name = [], 0, b""


def unnamed_events(payloads: Iterable[bytes]) -> list[Event]:
    return list(zip(payloads, repeat(b"")))


def is_json(data: bytes) -> bool:
    try:
        return bool(msgspec.json.decode(data, type=msgspec.Raw))
    except (ValueError, RecursionError):
        return False


def split_into_reads(data: bytes) -> Iterator[bytes]:
    """Split a file into small reads, so that decoding never copies all of it at once.

    Where possible a read ends with an event, so that `EventReader` can take its fast path.
    """
    start = 0
    while start < len(data):
        last_blank_line = data.rfind(b"\n\n", start, start + _MAX_READ_BYTES)
        end = start + _MAX_READ_BYTES if last_blank_line < 0 else last_blank_line + 2
        yield data[start:end]
        start = end
