"""Writes each streamed response to a recording, on a thread of its own, and has it checked.

A file's name ends in `.part` until the recording is complete and checked. So a program that watches
the folder for `.jsonl` files, such as the debugger, never opens an unfinished recording.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, count
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

import httpx
import msgspec

from streamcheck.capture.address import display_url
from streamcheck.capture.apis import Api
from streamcheck.capture.recording_start import write_header_and_request
from streamcheck.capture.secrets import Secrets
from streamcheck.capture.server import has_stream_content_type
from streamcheck.errors import StreamcheckError
from streamcheck.model.stream import EndedBy
from streamcheck.proxy.checker import Checker
from streamcheck.proxy.checker_process import CheckJob, CheckOutcome
from streamcheck.recording.records import End, Wire, as_bytes, new_header
from streamcheck.recording.writer import Writer
from streamcheck.wire import Reader

_MAX_SNIFFED_BYTES = 1 << 20
_SECONDS_BETWEEN_BATCHES = 0.02
"""A thread that woke up for every read would take the GIL from the event loop each time."""
_TimedRead = tuple[bytes, float]
"""Some bytes of a response, and when they arrived in seconds after the request was sent."""


class UpstreamResponse(NamedTuple):
    """A response that the server has begun to send, with the details of its request."""

    api: Api | None
    """None if the request's path is not a known endpoint."""
    response: httpx.Response
    """The recorder uses only its headers and its request. The relay reads its body."""
    request_body: bytes | None
    """None if the request was too large to keep in memory."""
    sent_at: float


@dataclass(kw_only=True)
class Recorder:
    """Starts an `ActiveRecording` for each response, and holds what the recordings share."""

    folder: Path
    only_faulty: bool
    server_parser: str | None
    checker: Checker
    show_outcome: Callable[[CheckOutcome, bool], None]
    """Called with the outcome of each check, and whether the recording was kept."""
    notify: Callable[[str], None]
    kept: list[Path] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._numbers = count(1)
        self._threads: list[threading.Thread] = []

    def start(self, upstream: UpstreamResponse) -> "ActiveRecording":
        recording = ActiveRecording(self, upstream)
        thread = threading.Thread(target=recording.run, daemon=True)
        thread.start()
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        return recording

    def new_path(self) -> Path:
        stem = f"{datetime.now():%Y%m%d-%H%M%S}"
        while (path := self.folder / f"{stem}-{next(self._numbers):04}.jsonl").exists():
            pass
        return path

    def wait(self) -> None:
        for thread in self._threads:
            thread.join()


class ActiveRecording:
    """Records one response, if it turns out to be a stream in a known dialect.

    The event loop calls `add` and `end`, which only queue their arguments, so they never block and
    never fail. `run` does the work on another thread.
    """

    def __init__(self, recorder: Recorder, upstream: UpstreamResponse) -> None:
        self._recorder, self._upstream = recorder, upstream
        self._request = upstream.response.request
        self._queue: SimpleQueue[_TimedRead | End] = SimpleQueue()
        self._accepts_reads = True
        self._last_read_at = 0.0
        self._ending: End | None = None

    def add(self, data: bytes) -> None:
        if self._accepts_reads:
            self._queue.put((data, self._elapsed()))

    def end(self, by: EndedBy, detail: str) -> None:
        self._queue.put(End(by, self._elapsed(), detail))

    def run(self) -> None:
        secrets = Secrets(self._request.headers, self._request.url, body={})
        try:
            self._record()
        except Exception as error:  # The client still gets its stream, so this is only reported.
            why = str(error) if isinstance(error, StreamcheckError) else repr(error)
            message = f"{self._request.url.path} was forwarded, but is not recorded: {why}"
            self._recorder.notify(secrets.mask_message(message))
        finally:
            self._accepts_reads = False

    def _record(self) -> None:
        recorder, request, body = self._recorder, self._request, self._request_json()
        dialect, reads = self._detect_dialect(body or {})
        if not dialect:
            if self._upstream.api:
                raise StreamcheckError("the reply was not streamed")
            return
        secrets = Secrets(request.headers, request.url, body or {})
        header = new_header(
            dialect, url=display_url(request.url), server_parser=recorder.server_parser
        )
        path = recorder.new_path()
        part_path = path.with_suffix(".jsonl.part")
        with Writer(part_path) as writer:
            write_header_and_request(writer, header, body, secrets)
            for data, at in reads:
                if data := secrets.mask_read(data):
                    writer.write(Wire(at=at, **as_bytes(data)))
            if data := secrets.flush():
                writer.write(Wire(at=self._last_read_at, **as_bytes(data)))
            assert self._ending
            writer.write(self._ending)
            job = CheckJob(
                part_path=str(part_path),
                final_path=str(path),
                url=str(request.url),
                headers=request.headers.multi_items(),
            )
            outcome = recorder.checker.check(job)
            writer.write_tokens(outcome.tokens.source or "", outcome.tokens.by_id.values())
        if keep := outcome.faulty or not recorder.only_faulty:
            recorder.kept.append(part_path.rename(path))
        else:
            part_path.unlink()
        recorder.show_outcome(outcome, keep)

    def _request_json(self) -> dict[str, Any] | None:
        try:
            raw = self._upstream.request_body or b""
            data = b"".join(_decompress([raw], self._request.headers))
            return msgspec.json.decode(data, type=dict[str, Any])
        except (ValueError, RecursionError, httpx.DecodingError):
            return None

    def _detect_dialect(self, body: dict[str, Any]) -> tuple[str | None, Iterable[_TimedRead]]:
        """Return the response's dialect and all its reads. The dialect is None for a non-stream.

        A known endpoint with a streaming content type settles the dialect. Otherwise the first
        reads are decoded to find it, and are then put back in front of the rest.
        """
        api, response = self._upstream.api, self._upstream.response
        decompressed = _decompress(self._queued_reads(), response.headers)
        reads = ((data, self._last_read_at) for data in decompressed if data)
        if api and has_stream_content_type(response):
            return api.dialect, reads
        if api and not body.get("stream", api.dialect == "ollama"):  # Ollama streams by default.
            return None, ()
        reader, sniffed, size = Reader(), [], 0
        for data, at in reads:
            sniffed.append((data, at))
            if any(chunk.error is None for chunk in reader.feed(data)) and reader.recognised:
                return reader.dialect.name, chain(sniffed, reads)
            size += len(data)
            if reader.recognised or size > _MAX_SNIFFED_BYTES:
                break
        return None, ()

    def _queued_reads(self) -> Iterator[bytes]:
        """Yield what was passed to `add`, until `end` is called."""
        while not isinstance(item := self._queue.get(), End):
            data, self._last_read_at = item
            yield data
            if self._queue.empty():
                time.sleep(_SECONDS_BETWEEN_BATCHES)
        self._ending = item

    def _elapsed(self) -> float:
        return round(time.perf_counter() - self._upstream.sent_at, 6)


def _decompress(reads: Iterable[bytes], headers: httpx.Headers) -> Iterator[bytes]:
    """Undo the content encoding incrementally. A dummy response gives access to httpx's decoder."""
    encoding = {"content-encoding": headers.get("content-encoding", "identity")}
    return httpx.Response(200, headers=encoding, content=reads).iter_bytes()
