"""Turns one exchange into a recording.

On a generation route every response is recorded, as a stream, a non-streamed reply or an HTTP
error. On any other route, only a response that proves to be a stream in a known dialect is.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import httpx
from msgspec.structs import replace

from streamcheck.capture.address import display_url
from streamcheck.capture.apis import Api
from streamcheck.capture.recording_start import write_header_and_request
from streamcheck.capture.secrets import Secrets
from streamcheck.errors import StreamcheckError
from streamcheck.proxy.decoding import Decompressor, decode_request
from streamcheck.proxy.folder import RecordingFolder, RecordingPaths
from streamcheck.proxy.identity import IdentityLookup, ServerIdentity
from streamcheck.recording.records import End, Refusal, Reply, Response, Wire, as_bytes, new_header
from streamcheck.recording.writer import Writer
from streamcheck.wire import Reader
from streamcheck.wire.dialects import dialect_of_reply
from streamcheck.wire.payloads import MAX_EVENT_BYTES, json_or_none

_MAX_SNIFFED_BYTES = 1 << 20


@dataclass(kw_only=True)
class Exchange:
    """A request, and the head of the response that the server has begun to send."""

    api: Api | None
    """None if the request's path is not a known endpoint."""
    url: httpx.URL
    request_headers: httpx.Headers
    request_body: bytes | None
    """None if it was too large to keep in memory, and also once it has been decoded."""
    added_fields: Mapping[str, Any]
    """What `--token-ids` added to that body."""
    response: Response | None
    """None if the client left, or the connection broke, before the server began to answer."""
    response_headers: httpx.Headers
    has_stream_content_type: bool
    sent_at: float
    lookup: IdentityLookup | None

    @property
    def server(self) -> ServerIdentity:
        return self.lookup.identity if self.lookup else ServerIdentity()


class NotAStream(Exception):
    pass


class RecordingFile:
    """`add` and `end` collect records in memory, and `write` appends them to the file."""

    def __init__(
        self,
        exchange: Exchange,
        folder: RecordingFolder,
        server_parser: str | None,
        notify: Callable[[str], None],
    ) -> None:
        self.paths: RecordingPaths | None = None
        """None until the file exists."""
        self.has_ended = False
        self._exchange, self._folder, self._notify = exchange, folder, notify
        self._server_parser = server_parser
        self._decompressor = Decompressor(exchange.response_headers)
        self._unwritten: list[Wire | Reply | Refusal | End] = []
        self._last_read_at = 0.0
        self._sniffer, self._size = Reader(), 0
        self._is_stream = True
        self._body, self._why_no_body = _request_of(exchange)
        exchange.request_body = None
        self._secrets = Secrets(exchange.request_headers, exchange.url, self._body or {})
        self._dialect = self._dialect_from_head()

    def add(self, data: bytes, at: float) -> None:
        if self.has_ended:
            return
        self._last_read_at = at
        try:
            data = self._decompressor.feed(data)
        except StreamcheckError as error:  # The client cannot read any further either.
            self.end(End("network", at, str(error)))
            return
        self._size += len(data)
        self._dialect = self._dialect or self._sniff_dialect(data)
        self._add_wire(self._secrets.mask_read(data))

    def end(self, ending: End) -> None:
        if self.has_ended:
            return
        self.has_ended = True
        self._add_wire(self._secrets.flush())
        if not self._dialect:
            self._settle_kind_of_body()
        self._unwritten.append(ending)

    def _settle_kind_of_body(self) -> None:
        """The response has ended, and nothing in it has shown it to be a stream."""
        api, response = self._exchange.api, self._exchange.response
        if not api:
            raise NotAStream
        self._dialect = api.dialect
        body = b"".join(each.data for each in self._unwritten if isinstance(each, Wire))
        if self._is_http_error:
            assert response
            self._unwritten = [Refusal(status=response.status, **as_bytes(body))]
        elif self._asks_for_stream and not (response and json_or_none(body) is not None):
            return
        else:
            self._unwritten = [Reply(at=self._last_read_at, **as_bytes(body))]
        self._is_stream = False

    def write(self) -> None:
        """If the file cannot be opened, nothing is lost, and this can be called again."""
        if not self._dialect or (self.paths and not self._unwritten):
            return
        paths = self.paths or self._folder.new_paths()
        with Writer(paths.part, append=bool(self.paths)) as writer:
            if not self.paths:
                self.paths = paths
                self._write_start(writer, self._dialect, paths)
            writer.write(*self._unwritten)
        self._unwritten = []

    def _write_start(self, writer: Writer, dialect: str, paths: RecordingPaths) -> None:
        exchange = self._exchange
        header = new_header(
            dialect,
            is_stream=self._is_stream,
            command="proxy",
            url=display_url(exchange.url),
            server_version=exchange.server.name_and_version,
            server_parser=self._server_parser,
        )
        body, self._body = self._body, None
        write_header_and_request(writer, header, body, self._secrets, list(exchange.added_fields))
        if response := exchange.response:
            content_type = response.content_type and self._secrets.mask_message(
                response.content_type
            )
            writer.write(replace(response, content_type=content_type))
        if self._why_no_body:
            self._notify(f"{paths.final.name} lacks its request: {self._why_no_body}")

    def _add_wire(self, data: bytes) -> None:
        if data:
            self._unwritten.append(Wire(at=self._last_read_at, **as_bytes(data)))

    @property
    def _is_http_error(self) -> bool:
        response = self._exchange.response
        return bool(response and not httpx.codes.is_success(response.status))

    @property
    def _asks_for_stream(self) -> bool:
        api = self._exchange.api
        streams_by_default = not api or api.dialect == "ollama"
        return bool((self._body or {}).get("stream", streams_by_default))

    def _dialect_from_head(self) -> str | None:
        """A known endpoint with a streaming content type settles it. Otherwise the body must."""
        api = self._exchange.api
        is_stream = self._exchange.has_stream_content_type and not self._is_http_error
        return api.dialect if api and is_stream else None

    def _sniff_dialect(self, data: bytes) -> str | None:
        """Return the dialect once the body proves to be a stream. Until then it stays in memory."""
        reader, api = self._sniffer, self._exchange.api
        may_be_stream = not api or (self._asks_for_stream and not self._is_http_error)
        if may_be_stream and self._size - len(data) <= _MAX_SNIFFED_BYTES:
            events = [chunk.raw for chunk in reader.feed(data) if chunk.error is None]
            # A reply on one line reads as an event too, if a newline follows it.
            if events and reader.recognised and not (api and _is_whole_reply(events[0])):
                return reader.dialect.name
        if not api and (reader.recognised or self._size > _MAX_SNIFFED_BYTES):
            raise NotAStream
        if self._size > MAX_EVENT_BYTES:
            raise StreamcheckError(f"a non-streamed body is limited to {MAX_EVENT_BYTES >> 20} MiB")
        return None


def _is_whole_reply(event: bytes) -> bool:
    return dialect_of_reply(json_or_none(event)) is not None


def _request_of(exchange: Exchange) -> tuple[dict[str, Any] | None, str]:
    """Return the body that the server accepted, or else the reason why it cannot be recorded."""
    if exchange.request_body is None:
        return None, "it is too large"
    if not exchange.request_body:
        return None, ""
    try:
        data = Decompressor(exchange.request_headers).feed(exchange.request_body)
        return {**decode_request(data), **exchange.added_fields}, ""
    except StreamcheckError as error:
        return None, str(error)
