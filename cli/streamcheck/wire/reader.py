"""Turns a response's bytes into numbered chunks as they arrive."""

from collections.abc import Iterable, Sequence
from itertools import chain, repeat

from streamcheck.model.stream import Chunk
from streamcheck.wire.dialects import DIALECTS, dialect_of
from streamcheck.wire.payloads import MAX_DEPTH, check_limits, error_message, leniently, value_of
from streamcheck.wire.sse import DONE, Event, EventReader

_UNTIMED = repeat(None)


class Reader:
    """Raises StreamcheckError past the limits on an event, and for nothing else."""

    def __init__(self, dialect: str | None = None) -> None:
        self.dialect = DIALECTS[dialect or "chat"]
        """The one expected, until an event shows which it is."""
        self.recognised = False
        """Some event was of a known dialect, or an error."""
        self.first_event: bytes | None = None
        self.sent_done = False
        self._events = EventReader()
        self._decode = self.dialect.decoder()
        self._settled = False
        self._count = 0

    @property
    def strays(self) -> int:
        return self._events.strays

    def feed(self, data: bytes, at: float | None = None) -> list[Chunk]:
        return self.decode(self._events.feed(data), repeat(at))

    def feed_all(self, reads: Sequence[bytes], times: Sequence[float]) -> list[Chunk]:
        """Give what `feed` gives for each in turn, and sooner if each ends with an event."""
        ends = repeat(b"\n\n")
        if all(map(bytes.endswith, reads, ends)) and (
            events := self._events.plain(b"".join(reads))
        ):
            if len(events) == len(reads):
                return self.decode(events, times)
            counts = map(bytes.count, reads, ends)
            return self.decode(events, chain.from_iterable(map(repeat, times, counts)))
        return list(chain.from_iterable(map(self.feed, reads, times)))

    def finish(self, at: float | None = None) -> list[Chunk]:
        return self.decode(self._events.finish(), repeat(at))

    def decode(self, events: list[Event], times: Iterable[float | None] = _UNTIMED) -> list[Chunk]:
        chunks = []
        for (data, name), at in zip(events, times, strict=False):
            if data == DONE:
                self.sent_done = True
                continue
            self._count += 1
            if len(data) > 2 * MAX_DEPTH:
                check_limits(data)
            if not self._settled:
                self._recognise(data)
            if name == b"error":
                chunk = Chunk(self._count, at=at, error=error_message(data), raw=data)
            else:
                try:
                    chunk = self._decode(self._count, data, at)
                except (ValueError, RecursionError):
                    chunk = self._repaired(data, at)
            self.recognised = self.recognised or chunk.error is not None
            chunks.append(chunk)
        return chunks

    def _recognise(self, data: bytes) -> None:
        self.first_event = self.first_event or data
        if found := dialect_of(value_of(data)):
            self.dialect, self._decode = found, found.decoder()
            self._settled = self.recognised = True

    def _repaired(self, data: bytes, at: float | None) -> Chunk:
        return leniently(lambda data: self._decode(self._count, data, at), data, self._count, at)
