"""Turns a response's bytes into numbered chunks as they arrive."""

from collections.abc import Iterable, Sequence
from itertools import chain, repeat

from streamcheck.model.stream import Chunk
from streamcheck.wire.chat import decode_text_events
from streamcheck.wire.dialects import DIALECTS, dialect_of
from streamcheck.wire.forgetting import only_ends
from streamcheck.wire.payloads import (
    MAX_DEPTH,
    decode_with_repair,
    enforce_size_and_depth_limits,
    error_message,
    json_or_none,
)
from streamcheck.wire.sse import DONE, Event, EventReader, unnamed_events

_NO_TIMES = repeat(None)
_FEWEST_IN_A_BATCH = 64
_ALWAYS_WITHIN_LIMITS = 2 * MAX_DEPTH
"""JSON of at most this many bytes cannot be nested too deeply, as each level takes two brackets."""


class Reader:
    """Decodes one response's body. Call `feed` with each read, and then `finish`.

    Each event becomes one chunk, except for `[DONE]`. An event that is malformed becomes an
    `unreadable` chunk. StreamcheckError is raised only if an event is too large or too deeply
    nested.
    """

    def __init__(self, dialect: str | None = None, *, keeps_events: bool = True) -> None:
        """Without `keeps_events`, the chunks in the middle of a long run of text have no `raw`."""
        self._keeps_events = keeps_events
        self.dialect = DIALECTS[dialect or "chat"]
        """The expected dialect, until an event shows the actual one."""
        self.recognised = False
        """Whether the body is a stream at all: some event had a known dialect or was an error,
        or `[DONE]` came with no reply before it."""
        self.first_event: bytes | None = None
        """The first event's data, for explaining why a body is not a stream."""
        self.sent_done = False
        """Whether the server has sent `[DONE]`."""
        self._event_reader = EventReader()
        self._decode_event = self.dialect.decoder()
        self._dialect_detected = False
        self._chunk_number = 0

    @property
    def ignored_lines(self) -> int:
        """How many lines were neither part of an event nor an SSE comment."""
        return self._event_reader.ignored_lines

    def feed(self, data: bytes, at: float | None = None) -> list[Chunk]:
        """Return the chunks that this read completes. `at` is the time when it arrived."""
        if payloads := self._event_reader.split_simple_events(data):
            return self._decode_simple_events(payloads, repeat(at))
        return self.decode_events(self._event_reader.feed(data), repeat(at))

    def feed_all(self, reads: Sequence[bytes], times: Sequence[float]) -> list[Chunk]:
        """Return the same chunks as calling `feed` with each read and its time.

        A recording usually has one event in each read. If every read ends with an event, they are
        joined and split in one pass, which saves several calls and a regex match for each read.
        """
        if chunks := self._decode_text(self._event_reader.unwrap_each(reads), times):
            return chunks
        event_end = repeat(b"\n\n")
        if all(map(bytes.endswith, reads, event_end)) and (
            payloads := self._event_reader.split_simple_events(b"".join(reads))
        ):
            if len(payloads) == len(reads):
                return self.decode_events(unnamed_events(payloads), times)
            # Each read's time is repeated for every event in that read.
            events_per_read = map(bytes.count, reads, event_end)
            event_times = chain.from_iterable(map(repeat, times, events_per_read))
            return self._decode_simple_events(payloads, event_times)
        return list(chain.from_iterable(map(self.feed, reads, times)))

    def finish(self, at: float | None = None) -> list[Chunk]:
        """End the body, and return the last chunk if its event was still waiting for a line end."""
        return self.decode_events(self._event_reader.finish(), repeat(at))

    def decode_events(
        self, events: list[Event], times: Iterable[float | None] = _NO_TIMES
    ) -> list[Chunk]:
        """Turn events that are already split into the next chunks.

        This loop runs for every event, so an ordinary one is parsed only once, by the dialect's
        decoder. Detection and repair parse it again, but only while they are needed.
        """
        chunks = []
        for (data, event_name), at in zip(events, times, strict=False):
            if data == DONE:
                self.sent_done = True
                self.recognised = self.recognised or self._lacks_any_reply()
                continue
            self._chunk_number += 1
            if len(data) > _ALWAYS_WITHIN_LIMITS:
                enforce_size_and_depth_limits(data)
            if not self._dialect_detected:
                self._detect_dialect(data)
            if event_name == b"error":
                chunk = Chunk(self._chunk_number, at=at, error=error_message(data), raw=data)
            else:
                try:
                    chunk = self._decode_event(self._chunk_number, data, at)
                except (ValueError, RecursionError):
                    chunk = self._decode_with_repair(data, at)
            self.recognised = self.recognised or chunk.error is not None
            chunks.append(chunk)
        return chunks

    def _decode_simple_events(
        self, payloads: list[bytes], times: Iterable[float | None]
    ) -> list[Chunk]:
        return self._decode_text(payloads, times) or self.decode_events(
            unnamed_events(payloads), times
        )

    def _decode_text(self, payloads: list[bytes], times: Iterable[float | None]) -> list[Chunk]:
        """Take chat's fast path if all of these events are fit for it, or else return nothing."""
        is_chat = self.dialect.name == "chat" and self._dialect_detected
        if not is_chat or len(payloads) < _FEWEST_IN_A_BATCH:
            return []
        if max(map(len, payloads)) > _ALWAYS_WITHIN_LIMITS:
            return []
        raws = payloads if self._keeps_events else only_ends(payloads)
        chunks = decode_text_events(self._chunk_number + 1, payloads, times, raws)
        self._chunk_number += len(chunks)
        return chunks

    def _lacks_any_reply(self) -> bool:
        """Whether there has been no event at all, or the first had empty `choices`."""
        match json_or_none(self.first_event or b""):
            case {"choices": []}:
                return True
        return not self.first_event

    def _detect_dialect(self, data: bytes) -> None:
        self.first_event = self.first_event or data
        if dialect := dialect_of(json_or_none(data)):
            self.dialect, self._decode_event = dialect, dialect.decoder()
            self._dialect_detected = self.recognised = True

    def _decode_with_repair(self, data: bytes, at: float | None) -> Chunk:
        number = self._chunk_number
        return decode_with_repair(
            lambda payload: self._decode_event(number, payload, at), data, number, at
        )
