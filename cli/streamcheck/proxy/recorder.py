"""Writes each passing stream to a file, on a thread of its own, and has it judged.

A file ends in `.part` until it is whole and judged, so whoever watches the folder sees no other.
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

from streamcheck.capture.address import shown
from streamcheck.capture.apis import Api
from streamcheck.capture.opening import write_opening
from streamcheck.capture.secrets import Secrets
from streamcheck.capture.server import streams
from streamcheck.errors import StreamcheckError
from streamcheck.model.stream import EndedBy
from streamcheck.proxy.judge import Judge
from streamcheck.proxy.verdicts import Case, Verdict
from streamcheck.recording.records import End, Wire, as_bytes, new_header
from streamcheck.recording.writer import Writer
from streamcheck.wire import Reader

_SNIFFED_BYTES = 1 << 20
_REST_SECONDS = 0.02
"""Woken for every piece, a thread would take the interpreter from the event loop each time."""
_Read = tuple[bytes, float]


class Exchange(NamedTuple):
    api: Api | None
    """None if the path is no endpoint that we know."""
    response: httpx.Response
    """Only its headers and its request are used."""
    body: bytes | None
    sent: float


@dataclass
class Recorder:
    folder: Path
    only_faulty: bool
    server_parser: str | None
    judge: Judge
    show: Callable[[Verdict, bool], None]
    """Gets each verdict, and whether its recording was kept."""
    tell: Callable[[str], None]
    kept: list[Path] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._numbers = count(1)
        self._threads: list[threading.Thread] = []

    def start(self, exchange: Exchange) -> "Recording":
        recording = Recording(self, exchange)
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


class Recording:
    """The event loop calls `add` and `end`, which never wait and never fail."""

    def __init__(self, recorder: Recorder, exchange: Exchange) -> None:
        self._recorder, self._exchange = recorder, exchange
        self._request = exchange.response.request
        self._queue: SimpleQueue[_Read | End] = SimpleQueue()
        self._listening = True
        self._at = 0.0
        self._ending: End | None = None

    def add(self, data: bytes) -> None:
        if self._listening:
            self._queue.put((data, self._now()))

    def end(self, by: EndedBy, detail: str) -> None:
        self._queue.put(End(by, self._now(), detail))

    def run(self) -> None:
        secrets = Secrets(self._request.headers, self._request.url, {})
        try:
            self._record()
        except Exception as error:  # Whatever it is, the client has its stream.
            why = str(error) if isinstance(error, StreamcheckError) else repr(error)
            self._recorder.tell(
                secrets.mask_message(f"{self._request.url.path} passed, but is not recorded: {why}")
            )
        finally:
            self._listening = False

    def _record(self) -> None:
        recorder, request, body = self._recorder, self._request, self._body()
        dialect, reads = self._recognise(body or {})
        if not dialect:
            if self._exchange.api:
                raise StreamcheckError("the reply was not streamed")
            return
        secrets = Secrets(request.headers, request.url, body or {})
        header = new_header(dialect, url=shown(request.url), server_parser=recorder.server_parser)
        path = recorder.new_path()
        part = path.with_suffix(".jsonl.part")
        with Writer(part) as writer:
            write_opening(writer, header, body, secrets)
            for data, at in reads:
                if data := secrets.mask_more(data):
                    writer.write(Wire(at=at, **as_bytes(data)))
            if data := secrets.rest():
                writer.write(Wire(at=self._at, **as_bytes(data)))
            assert self._ending
            writer.write(self._ending)
            case = Case(str(part), str(path), str(request.url), request.headers.multi_items())
            verdict = recorder.judge.verdict(case)
            writer.write_tokens(verdict.tokens.source or "", verdict.tokens.by_id.values())
        if keep := verdict.faulty or not recorder.only_faulty:
            recorder.kept.append(part.rename(path))
        else:
            part.unlink()
        recorder.show(verdict, keep)

    def _body(self) -> dict[str, Any] | None:
        try:
            data = b"".join(_decoded([self._exchange.body or b""], self._request.headers))
            return msgspec.json.decode(data, type=dict[str, Any])
        except (ValueError, RecursionError, httpx.DecodingError):
            return None

    def _recognise(self, body: dict[str, Any]) -> tuple[str | None, Iterable[_Read]]:
        """Return the dialect, if this is a stream in one, and all its reads."""
        api, response = self._exchange.api, self._exchange.response
        reads = ((data, self._at) for data in _decoded(self._arrivals(), response.headers) if data)
        if api and streams(response):
            return api.dialect, reads
        if api and not body.get("stream", api.dialect == "ollama"):
            return None, ()
        reader, seen, size = Reader(), [], 0
        for data, at in reads:
            seen.append((data, at))
            if any(chunk.error is None for chunk in reader.feed(data)) and reader.recognised:
                return reader.dialect.name, chain(seen, reads)
            if reader.recognised or (size := size + len(data)) > _SNIFFED_BYTES:
                break
        return None, ()

    def _arrivals(self) -> Iterator[bytes]:
        while not isinstance(item := self._queue.get(), End):
            data, self._at = item
            yield data
            if self._queue.empty():
                time.sleep(_REST_SECONDS)
        self._ending = item

    def _now(self) -> float:
        return round(time.perf_counter() - self._exchange.sent, 6)


def _decoded(pieces: Iterable[bytes], headers: httpx.Headers) -> Iterator[bytes]:
    """Undo the content encoding, piece by piece."""
    encoding = {"content-encoding": headers.get("content-encoding", "identity")}
    return httpx.Response(200, headers=encoding, content=pieces).iter_bytes()
