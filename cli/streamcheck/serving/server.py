"""The HTTP server. It listens only on loopback, since recordings hold private conversations."""

import errno
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

import httpx
import msgspec

from streamcheck.capture.apis import api_for_path
from streamcheck.errors import StreamcheckError
from streamcheck.model.request import Request
from streamcheck.proxy.decoding import Decompressor, decode_request
from streamcheck.serving.choosing import Chooser
from streamcheck.serving.playback import JSON_TYPE, HttpResponse, Playback, Write
from streamcheck.serving.writers import write_response
from streamcheck.serving.writers.common import DEFAULT_MODEL, Wanted
from streamcheck.wire import DIALECTS

_HOST = "127.0.0.1"
_MAX_REQUEST_BYTES = 1 << 27
_POLL_SECONDS = 0.02
_LONGEST_WAIT_SECONDS = 86_400
_PROMPT_FIELDS = {"messages", "prompt", "input"}


class PlaybackServer(ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # There it would take a port that is in use.
    request_queue_size = 1024

    def __init__(
        self,
        playbacks: Sequence[Playback],
        port: int = 0,
        *,
        pace: bool = False,
        log: Callable[[str], None] = lambda line: None,
    ) -> None:
        """`pace` keeps the recorded times. `log` gets one line about each request for a reply."""
        self.chooser, self.pace, self.log = Chooser(playbacks), pace, log
        names = (each.request.body.get("model") or each.reply.model for each in playbacks)
        self.models = [*dict.fromkeys(n for n in names if isinstance(n, str))] or [DEFAULT_MODEL]
        self.is_closing = threading.Event()
        try:
            super().__init__((_HOST, port), _Handler)
        except OSError as error:
            why = (
                "it is in use" if error.errno == errno.EADDRINUSE else os.strerror(error.errno or 0)
            )
            raise StreamcheckError(
                f"cannot listen on port {port}: {why.lower()}: pass another --port"
            ) from error

    @property
    def url(self) -> str:
        return f"http://{_HOST}:{self.server_address[1]}"

    @contextmanager
    def running(self) -> Iterator[str]:
        """Serve on another thread until the block ends, and yield the URL."""
        threading.Thread(target=self.serve_forever, args=(_POLL_SECONDS,), daemon=True).start()
        try:
            yield self.url
        finally:
            self.is_closing.set()
            self.shutdown()
            self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(error := sys.exception(), OSError):  # A client may leave at any time.
            self.log(f"streamcheck failed with {error!r}")


class _Handler(BaseHTTPRequestHandler):
    server: PlaybackServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: Any) -> None:
        """The default would print the query, which may hold a key."""

    @property
    def _route(self) -> str:
        return self.path.partition("?")[0].rstrip("/")

    def do_GET(self) -> None:
        models = self.server.models
        if self._route.endswith("/models"):
            entry = {"object": "model", "type": "model", "created": 0, "owned_by": "streamcheck"}
            self._send_json({"object": "list", "data": [{"id": n, **entry} for n in models]})
        elif self._route.endswith("/api/tags"):
            self._send_json({"models": [{"name": name, "model": name} for name in models]})
        elif self._route in ("", "/health"):
            self._send_json({"status": "ok"})
        else:
            self._send_not_found()

    def do_POST(self) -> None:
        asked_at = time.monotonic()
        try:
            data = self._read_body()
            if not (api := api_for_path(self._route)):
                self._send_not_found()
                return
            body = decode_request(data)
        except StreamcheckError as error:
            self.close_connection = True
            self._send_error(HTTPStatus.BAD_REQUEST, f"cannot read the request: {error}")
            return
        request = Request(DIALECTS[api.dialect].as_chat(body))
        playback, how = self.server.chooser.choose(request, api.dialect)
        model = body.get("model")
        wanted = Wanted(
            api.dialect,
            is_stream=bool(body.get("stream", api.dialect == "ollama")),
            model=playback.reply.model or (model if isinstance(model, str) else DEFAULT_MODEL),
            has_usage=request.wants_usage,
            is_plain_text=api.prompt_field == "prompt",
        )
        # A bare request, as from curl, does not say whether to stream, and gets what was recorded.
        takes_either = not body.keys() & {"stream", *_PROMPT_FIELDS}
        if not (response := _original_for(playback, wanted, takes_either=takes_either)):
            response = write_response(playback.reply, wanted)
            how += f", written as {api.dialect}{'' if wanted.is_stream else ', not streamed'}"
        self.server.log(f"{playback.name}  ({how})")
        self._send(response, asked_at)

    def _read_body(self) -> bytes:
        try:
            if "chunked" in self.headers.get("transfer-encoding", "").lower():
                data = bytearray()
                while size := int(self.rfile.readline(1024).partition(b";")[0], 16):
                    data += self._read(size, len(data))
                    self.rfile.readline(2)
                while self.rfile.readline(1024).strip():  # Trailers end with a blank line.
                    pass
            else:
                data = bytearray(self._read(int(self.headers.get("content-length", 0)), 0))
        except ValueError as error:
            raise StreamcheckError("its length is not a number") from error
        return Decompressor(httpx.Headers(self.headers.items(), "utf-8")).feed(bytes(data))

    def _read(self, size: int, already_read: int) -> bytes:
        if not 0 <= size <= _MAX_REQUEST_BYTES - already_read:
            raise StreamcheckError(f"it is limited to {_MAX_REQUEST_BYTES >> 20} MiB")
        return self.rfile.read(size)

    def _send(self, response: HttpResponse, asked_at: float = 0) -> None:
        self._wait_until(asked_at + response.starts_at)
        if response.status is None or self.server.is_closing.is_set():
            self.close_connection = True
            return
        is_chunked = (response.is_stream or response.breaks_off) and self._supports_chunked
        self.send_response_only(response.status)
        # A recording may come from anyone, and must not be able to add headers.
        content_type = response.content_type or ""
        if content_type.isascii() and content_type.isprintable():
            self.send_header("Content-Type", content_type)
        if self.close_connection:  # Or the client may send its next request on this connection.
            self.send_header("Connection", "close")
        if is_chunked:
            self.send_header("Transfer-Encoding", "chunked")
        else:
            self.send_header("Content-Length", str(sum(len(w.data) for w in response.writes)))
        self.end_headers()
        for at, data in response.writes:
            self._wait_until(asked_at + at)
            if data:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data) if is_chunked else data)
        if response.breaks_off:
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_WR)
        elif is_chunked:
            self.wfile.write(b"0\r\n\r\n")

    @property
    def _supports_chunked(self) -> bool:
        return self.request_version != "HTTP/1.0"

    def _wait_until(self, moment: float) -> None:
        if self.server.pace and (seconds := moment - time.monotonic()) > 0:
            self.server.is_closing.wait(min(seconds, _LONGEST_WAIT_SECONDS))

    def _send_json(self, value: object, status: int = HTTPStatus.OK) -> None:
        writes = [Write(0, msgspec.json.encode(value))]
        self._send(HttpResponse(writes, JSON_TYPE, is_stream=False, status=status))

    def _send_not_found(self) -> None:
        paths = ", ".join(path for dialect in DIALECTS.values() for path in dialect.paths)
        self._send_error(HTTPStatus.NOT_FOUND, f"there is no such endpoint: POST to one of {paths}")

    def _send_error(self, status: int, why: str) -> None:
        """The OpenAI and the Anthropic clients both show an error of this shape."""
        self.server.log(f"{self.command} {self._route}: HTTP {status:d}: {why}")
        error = {"type": "invalid_request_error", "message": f"streamcheck serve: {why}"}
        self._send_json({"type": "error", "error": error}, status)


def _original_for(playback: Playback, wanted: Wanted, *, takes_either: bool) -> HttpResponse | None:
    """Return the server's own response, if it is one that this client can read."""
    for response in playback.originals:
        if not (response.status and HTTPStatus.OK <= response.status < HTTPStatus.MULTIPLE_CHOICES):
            return response
        # A server that ignored "stream" did that to the same client, so that is replayed too.
        asked_then = playback.request.body.get("stream", response.is_stream)
        asks_the_same = response is playback.originals[0] and asked_then == wanted.is_stream
        fits = takes_either or asks_the_same or response.is_stream == wanted.is_stream
        if fits and playback.dialect == wanted.dialect:
            return response
    return None
