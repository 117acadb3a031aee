"""Reads a response on a background thread, and writes each read to the recording at once.

Drawing rows and looking up tokens can be slow, and neither may delay a read. Otherwise the recorded
times would measure streamcheck rather than the server, and killing the process would lose the bytes
that were waiting in the socket.
"""

import threading
import time
from collections.abc import Iterator
from queue import Empty, SimpleQueue

import httpx

from streamcheck.capture.network_errors import describe_network_error
from streamcheck.capture.secrets import Secrets
from streamcheck.model.stream import EndedBy
from streamcheck.recording.records import End, Wire, as_bytes
from streamcheck.recording.writer import Writer

_SECONDS_BETWEEN_BATCHES = 0.03
"""Each batch costs a redraw and perhaps a token look-up, however few chunks it has."""


class ResponseReceiver:
    """Starts reading when it is created. The caller gets the recorded reads from `batches`."""

    def __init__(
        self, reads: Iterator[bytes], secrets: Secrets, writer: Writer, sent_at: float
    ) -> None:
        self.ending: End | None = None
        self.received: list[bytes] = []
        """Every read so far, with its secrets masked."""
        self.last_read_at: float | None = None
        self._reads = reads
        self._secrets = secrets
        self._writer = writer
        self._sent_at = sent_at
        self._lock = threading.Lock()
        self._queue: SimpleQueue[Wire | End | Exception] = SimpleQueue()
        self._drained = False
        threading.Thread(target=self._receive, daemon=True).start()

    def batches(self) -> Iterator[list[Wire]]:
        """Yield the reads that were recorded since the last batch, until the stream ends.

        While the server is silent the batches are empty, so that the caller can still stop.
        """
        while not self._drained:
            try:
                # On Windows, a wait with no timeout ignores Ctrl-C.
                items = [self._queue.get(timeout=0.2)]
            except Empty:
                yield []
                continue
            items += [self._queue.get() for _ in range(self._queue.qsize())]
            if isinstance(items[-1], Exception):
                raise items[-1]
            self._drained = isinstance(items[-1], End)
            yield [item for item in items if isinstance(item, Wire)]
            if not self._drained:
                time.sleep(_SECONDS_BETWEEN_BATCHES)

    def end(self, by: EndedBy, detail: str = "") -> None:
        """Record who ended the stream. Either thread may call this, and the first call counts."""
        with self._lock:
            if not self.ending:
                self._record_bytes(self._secrets.flush())
                self.ending = End(by, self._elapsed(), detail)
                self._writer.write(self.ending)
                self._queue.put(self.ending)

    def _receive(self) -> None:
        try:
            try:
                for data in self._reads:
                    with self._lock:
                        if self.ending:
                            return
                        self._record_bytes(self._secrets.mask_read(data))
            except httpx.HTTPError as error:
                self.end("network", describe_network_error(error, self._secrets))
            self.end("server")
        except Exception as error:  # Such as a full disk. `batches` raises it in the caller.
            self._queue.put(error)

    def _record_bytes(self, data: bytes) -> None:
        if data:
            wire = Wire(at=self._elapsed(), **as_bytes(data))
            self._writer.write(wire)
            self.received.append(data)
            self.last_read_at = wire.at
            self._queue.put(wire)

    def _elapsed(self) -> float:
        return round(time.perf_counter() - self._sent_at, 6)
