"""The thread that writes every recording, and passes the finished ones on to be checked.

A file's name ends in `.part` until the recording is complete and checked. So a program that watches
the folder for `.jsonl` files, such as the debugger, never opens an unfinished recording.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue

from streamcheck.capture.secrets import Secrets
from streamcheck.errors import StreamcheckError
from streamcheck.model.stream import EndedBy
from streamcheck.proxy.checker_process import CheckJob
from streamcheck.proxy.folder import RecordingFolder
from streamcheck.proxy.open_files import is_out_of_files
from streamcheck.proxy.recording_file import Exchange, NotAStream, RecordingFile
from streamcheck.recording.records import End, writer_name
from streamcheck.wire import DIALECTS

_SECONDS_BETWEEN_BATCHES = 0.03
"""A thread that woke up for every read would take the GIL from the event loop each time."""
_MAX_QUEUED_BYTES = 1 << 29
"""If the disk hangs, recordings are given up before the memory runs out and takes the streams."""


class ActiveRecording:
    """The event loop's side of a recording. `add` and `end` only queue, so they never block."""

    def __init__(self, exchange: Exchange, reserve: Callable[[int], bool]) -> None:
        self.exchange = exchange
        self.queue: deque[tuple[bytes, float] | End | StreamcheckError] = deque()
        self.file: RecordingFile | None = None
        self.is_wanted = True
        """The writing thread clears this when it has no use for more of the response."""
        self.is_complete = False
        """Nothing more will be queued."""
        self._reserve = reserve

    def add(self, data: bytes) -> None:
        if not self.is_wanted or self.is_complete:
            return
        if self._reserve(len(data)):
            self.queue.append((data, self._elapsed()))
        else:
            self.queue.append(StreamcheckError("the disk does not keep up"))
            self.is_complete = True

    def end(self, by: EndedBy, detail: str) -> None:
        if not self.is_complete:
            self.queue.append(End(by, self._elapsed(), detail))
            self.is_complete = True

    def _elapsed(self) -> float:
        return round(time.perf_counter() - self.exchange.sent_at, 6)


class Recorder:
    def __init__(
        self,
        folder: RecordingFolder,
        server_parser: str | None,
        check: Callable[[CheckJob], None],
        notify: Callable[[str], None],
    ) -> None:
        self._folder, self._server_parser = folder, server_parser
        self._check, self._notify = check, notify
        self._started: SimpleQueue[ActiveRecording | None] = SimpleQueue()
        self._is_closing = False
        # Each of these totals is changed by one thread only.
        self._bytes_queued = self._bytes_taken = 0
        # These read files on first use, and by then there may be no file descriptor to spare.
        writer_name()
        for dialect in DIALECTS.values():
            dialect.decoder()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def start(self, exchange: Exchange) -> ActiveRecording:
        recording = ActiveRecording(exchange, self._reserve)
        if not self._reserve(len(exchange.request_body or b"")):
            exchange.request_body = None
        self._started.put(recording)
        return recording

    def close(self) -> None:
        """Write what is still queued. Every recording must have been ended."""
        self._is_closing = True
        self._started.put(None)
        self._thread.join()

    def _reserve(self, size: int) -> bool:
        if has_room := self._bytes_queued + size - self._bytes_taken <= _MAX_QUEUED_BYTES:
            self._bytes_queued += size
        return has_room

    def _run(self) -> None:
        active: list[ActiveRecording] = []
        more_may_start = True
        while active or more_may_start:
            while more_may_start and not (active and self._started.empty()):
                if recording := self._started.get():
                    active.append(recording)
                else:
                    more_may_start = False
            active = [recording for recording in active if self._advance(recording)]
            time.sleep(_SECONDS_BETWEEN_BATCHES)

    def _advance(self, recording: ActiveRecording) -> bool:
        """Handle what is queued for one recording. Return whether there will be more to do."""
        lookup = recording.exchange.lookup
        is_waiting = not recording.file and lookup and lookup.is_worth_waiting_for
        if is_waiting and not self._is_closing:  # The first line has the server's name.
            return True
        was_complete = recording.is_complete
        try:
            if recording.is_wanted:
                self._write(recording)
        except Exception as error:  # The client still gets its stream, so this is only reported.
            if is_out_of_files(error):
                return True  # The next stream to end frees two.
            self._give_up(recording, error)
        while not recording.is_wanted and recording.queue:
            self._take(recording)
        return recording.is_wanted or not was_complete

    def _write(self, recording: ActiveRecording) -> None:
        exchange = recording.exchange
        if not recording.file:
            self._bytes_taken += len(exchange.request_body or b"")
            recording.file = RecordingFile(
                exchange, self._folder, self._server_parser, self._notify
            )
        file = recording.file
        for _ in range(len(recording.queue)):
            match self._take(recording):
                case (data, at):
                    file.add(data, at)
                case End() as ending:
                    file.end(ending)
                case StreamcheckError() as error:
                    file.write()
                    raise error
        file.write()
        if file.has_ended:
            assert file.paths
            recording.is_wanted = False
            self._check(
                CheckJob(
                    paths=file.paths,
                    url=str(exchange.url),
                    headers=exchange.request_headers.raw,
                    server=exchange.server,
                    asked_for_tokens=bool(exchange.added_fields),
                )
            )

    def _take(self, recording: ActiveRecording) -> tuple[bytes, float] | End | StreamcheckError:
        item = recording.queue.popleft()
        self._bytes_taken += len(item[0]) if isinstance(item, tuple) else 0
        return item

    def _give_up(self, recording: ActiveRecording, error: Exception) -> None:
        exchange, file = recording.exchange, recording.file
        recording.is_wanted, recording.file = False, None
        if file and file.paths:
            self._folder.abandon(file.paths)
        if not isinstance(error, NotAStream):
            why = str(error) if isinstance(error, StreamcheckError | OSError) else repr(error)
            secrets = Secrets(exchange.request_headers, exchange.url, body={})
            message = f"{exchange.url.path} was forwarded, but is not recorded: {why}"
            self._notify(secrets.mask_message(message))
