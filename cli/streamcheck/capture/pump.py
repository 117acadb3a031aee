"""Moves a response's bytes into the recording on a thread of its own.

Drawing rows and looking tokens up can be slow. Neither may delay a read, or the recorded times
would be ours and not the server's, and a kill would lose what waited in the socket.
"""

import threading
import time
from collections.abc import Iterator
from queue import Empty, SimpleQueue

import httpx

from streamcheck.capture.secrets import Secrets
from streamcheck.capture.server import explain
from streamcheck.model.stream import EndedBy
from streamcheck.recording.records import End, Wire, as_bytes
from streamcheck.recording.writer import Writer

_FRAME_SECONDS = 0.03
"""Each batch costs a drawing and perhaps a look-up, however few chunks it has."""


class Pump:
    def __init__(
        self, reads: Iterator[bytes], secrets: Secrets, writer: Writer, sent: float
    ) -> None:
        self.ending: End | None = None
        self.received: list[bytes] = []
        self.last_read: float | None = None
        self._reads = reads
        self._secrets = secrets
        self._writer = writer
        self._sent = sent
        self._lock = threading.Lock()
        self._queue: SimpleQueue[Wire | End | Exception] = SimpleQueue()
        self._drained = False
        threading.Thread(target=self._run, daemon=True).start()

    def batches(self) -> Iterator[list[Wire]]:
        """Yield all that was recorded since the last batch, which may be nothing, until the end."""
        while not self._drained:
            try:
                items = [self._queue.get(timeout=0.2)]  # On Windows, a plain wait ignores Ctrl-C.
            except Empty:
                yield []
                continue
            items += [self._queue.get() for _ in range(self._queue.qsize())]
            if isinstance(items[-1], Exception):
                raise items[-1]
            self._drained = isinstance(items[-1], End)
            yield [item for item in items if isinstance(item, Wire)]
            if not self._drained:
                time.sleep(_FRAME_SECONDS)

    def end(self, by: EndedBy, detail: str = "") -> None:
        """Record who ended the stream, unless someone has already."""
        with self._lock:
            if not self.ending:
                self._record_bytes(self._secrets.rest())
                self.ending = End(by, self._now(), detail)
                self._writer.write(self.ending)
                self._queue.put(self.ending)

    def _run(self) -> None:
        try:
            try:
                for data in self._reads:
                    with self._lock:
                        if self.ending:
                            return
                        self._record_bytes(self._secrets.mask_more(data))
            except httpx.HTTPError as error:
                self.end("network", explain(error, self._secrets))
            self.end("server")
        except Exception as error:  # A full disk, for one: the main thread reports it.
            self._queue.put(error)

    def _record_bytes(self, data: bytes) -> None:
        if data:
            wire = Wire(at=self._now(), **as_bytes(data))
            self._writer.write(wire)
            self.received.append(data)
            self.last_read = wire.at
            self._queue.put(wire)

    def _now(self) -> float:
        return round(time.perf_counter() - self._sent, 6)
