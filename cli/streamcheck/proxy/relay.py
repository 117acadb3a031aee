"""The ASGI application: forwards each request to the server, and streams the response back."""

import asyncio
import io
import time
from collections.abc import AsyncIterator, Awaitable, Callable, MutableMapping
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

import httpx
import msgspec

from streamcheck.capture.address import display_url
from streamcheck.capture.apis import api_for_path
from streamcheck.capture.network_errors import describe_network_error
from streamcheck.capture.secrets import Secrets
from streamcheck.capture.server import has_stream_content_type
from streamcheck.model.stream import EndedBy
from streamcheck.proxy.added_ids import AddedIdsFilter, lengthens_events
from streamcheck.proxy.identity import Identifier, IdentityLookup
from streamcheck.proxy.open_files import TOO_MANY_OPEN_FILES, is_out_of_files, waiting_for_files
from streamcheck.proxy.recorder import ActiveRecording, Recorder
from streamcheck.proxy.recording_file import Exchange
from streamcheck.proxy.token_ids import Fields, TokenIdNegotiator, with_fields
from streamcheck.proxy.upstream import RawHeaders, Upstream, end_to_end_headers
from streamcheck.recording.records import Response

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

_MAX_BUFFERED_BYTES = 1 << 27
"""A larger request body is forwarded as it arrives, and is left out of the recording."""
_UPLOAD_PIECE_BYTES = 1 << 18
_TIMEOUT_EXTENSION = {"timeout": httpx.Timeout(None, connect=10).as_dict()}
"""Only connecting has a time limit. The client decides how long to wait for a response."""
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, OSError)
"""After these errors the server has not seen the request, so there is no exchange to record."""


class _ClientDisconnected(Exception):
    pass


@dataclass(kw_only=True)
class Relay:
    upstream: Upstream
    client: httpx.AsyncClient
    recorder: Recorder
    token_id_negotiator: TokenIdNegotiator | None
    """None without `--token-ids`."""
    notify: Callable[[str], None]
    identifier: Identifier = field(default_factory=Identifier)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        url = self.upstream.target_url(scope["raw_path"], scope["query_string"])
        if url is None:
            why = "the request's target must be a path on the server, with no .. in it"
            self.notify(f"refused a request: {why}")
            await _send_error(send, httpx.codes.BAD_REQUEST, why)
            return
        proxied = _ProxiedRequest(self, scope, url, receive, send)
        try:
            async with asyncio.TaskGroup() as tasks:
                disconnect_watcher = tasks.create_task(proxied.watch_for_disconnect())
                await proxied.forward()
                disconnect_watcher.cancel()
        except* _ClientDisconnected:
            proxied.end_recording("client", "the client left")
        except* Exception as errors:  # A bug in the proxy. uvicorn's own log is off.
            proxied.notify(f"the proxy failed: {errors.exceptions[0]!r}")
        finally:
            proxied.end_recording("client", "the proxy was stopped")


class _ProxiedRequest:
    """Forwards one client request, and its response."""

    def __init__(
        self, relay: Relay, scope: Message, url: httpx.URL, receive: Receive, send: Send
    ) -> None:
        self._relay, self._url, self._receive, self._send = relay, url, receive, send
        self._method: str = scope["method"]
        self._headers = end_to_end_headers(scope["headers"], without=(b"host", b"expect"))
        self._api = api_for_path(url.path) if self._method == "POST" else None
        self._secrets = Secrets(httpx.Headers(self._headers), url, body={})
        self._body_received = asyncio.Event()
        self._body: bytes | None = None
        """It is dropped as soon as possible, since an agent's request can be megabytes long."""
        self._added_fields: Fields = {}
        self._sent_at = 0.0
        self._awaits_response = False
        self._recording: ActiveRecording | None = None

    async def watch_for_disconnect(self) -> None:
        await self._body_received.wait()
        await self._receive()  # After the body, ASGI's only message is `http.disconnect`.
        raise _ClientDisconnected

    async def forward(self) -> None:
        try:
            response = await self._forward_request()
        except (httpx.HTTPError, OSError) as error:
            if is_out_of_files(error):
                why = TOO_MANY_OPEN_FILES
            elif isinstance(error, httpx.HTTPError):
                server = display_url(self._url.join("/"))
                why = f"{server}: {describe_network_error(error, self._secrets)}"
            else:
                raise
            self._awaits_response &= not isinstance(error, _NEVER_SENT)
            self.end_recording("network", why)
            self.notify(f"HTTP 502: {why}")
            await _send_error(self._send, httpx.codes.BAD_GATEWAY, why)
            return
        async with aclosing(response):
            if self._api or (response.is_success and has_stream_content_type(response)):
                self._start_recording(response)
            self._body = None
            await self._forward_response(response)

    def end_recording(self, by: EndedBy, detail: str = "") -> None:
        """Record who ended the response. Only the first call counts."""
        if self._api and self._awaits_response:
            self._start_recording(None)
        recording, self._recording = self._recording, None
        if recording:
            recording.end(by, detail)

    def notify(self, message: str) -> None:
        self._relay.notify(
            self._secrets.mask_message(f"{self._method} {self._url.path}: {message}")
        )

    def _start_recording(self, response: httpx.Response | None) -> None:
        self._awaits_response, head, headers = False, None, httpx.Headers()
        if response:
            at = round(time.perf_counter() - self._sent_at, 6)
            head = Response(response.status_code, at, response.headers.get("content-type"))
            if not self._is_filtered(response):  # A filtered one has already been decompressed.
                headers = response.headers
        exchange = Exchange(
            api=self._api,
            url=self._url,
            request_headers=httpx.Headers(self._headers),
            request_body=self._body,
            added_fields=self._added_fields,
            response=head,
            response_headers=headers,
            has_stream_content_type=bool(response and has_stream_content_type(response)),
            sent_at=self._sent_at,
            lookup=self._look_up_server() if self._api else None,
        )
        self._recording = self._relay.recorder.start(exchange)

    def _look_up_server(self) -> IdentityLookup:
        return self._relay.identifier.look_up(self._url, httpx.Headers(self._headers))

    def _is_filtered(self, response: httpx.Response) -> bool:
        return response.is_success and lengthens_events(self._added_fields)

    async def _forward_request(self) -> httpx.Response:
        """Read the client's request and send it on. Return the response with its body unread."""
        pieces, buffered = self._receive_body(), io.BytesIO()
        async for piece in pieces:
            buffered.write(piece)
            if buffered.tell() > _MAX_BUFFERED_BYTES:
                return await self._send_upstream(self._headers, _prepend(buffered, pieces))
        self._body = body = buffered.getvalue()
        if self._api and (negotiator := self._relay.token_id_negotiator):
            headers = httpx.Headers(self._headers)
            return await negotiator.send(
                self._api, body, headers, self._look_up_server, self._send_with_fields
            )
        return await self._send_with_fields({})

    async def _receive_body(self) -> AsyncIterator[bytes]:
        more = True
        while more:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise _ClientDisconnected
            more = message.get("more_body", False)
            yield message.get("body", b"")
        self._body_received.set()

    async def _send_with_fields(self, added: Fields) -> httpx.Response:
        self._added_fields = added
        if not self._body:
            return await waiting_for_files(lambda: self._send_upstream(self._headers, b""))
        start, end = with_fields(self._body, added)
        replaced = {b"content-length": b"%d" % (len(start) + len(end))}
        if lengthens_events(added):  # The response will have to be edited.
            replaced[b"accept-encoding"] = b"identity"
        headers = [*end_to_end_headers(self._headers, without=replaced), *replaced.items()]
        return await waiting_for_files(lambda: self._send_upstream(headers, _in_pieces(start, end)))

    async def _send_upstream(
        self, headers: RawHeaders, body: bytes | AsyncIterator[bytes]
    ) -> httpx.Response:
        if self._relay.identifier.last_answer(self._url).profile.closes_after_stream:
            # The next request would fail if it took this connection just as the server closed it.
            headers = [*headers, (b"connection", b"close")]
        # `client.build_request` would add httpx's default headers, and earlier responses' cookies.
        request = httpx.Request(
            self._method, self._url, headers=headers, content=body, extensions=_TIMEOUT_EXTENSION
        )
        self._sent_at, self._awaits_response = time.perf_counter(), True
        return await self._relay.client.send(request, stream=True)

    async def _forward_response(self, response: httpx.Response) -> None:
        ids_filter = AddedIdsFilter() if self._is_filtered(response) else None
        no_longer_true = (b"content-length", b"content-encoding") if ids_filter else ()
        headers = end_to_end_headers(response.headers.raw, without=no_longer_true)
        await _send_response_start(self._send, response.status_code, headers)
        try:
            async for piece in response.aiter_bytes() if ids_filter else response.aiter_raw():
                if self._recording:
                    self._recording.add(piece)
                if body := ids_filter.feed(piece) if ids_filter else piece:
                    await self._send(
                        {"type": "http.response.body", "body": body, "more_body": True}
                    )
        except httpx.HTTPError as error:
            # Leaving the response unfinished breaks the client's connection too.
            self.end_recording("network", describe_network_error(error, self._secrets))
            return
        self.end_recording("server")
        rest = ids_filter.flush() if ids_filter else b""
        await self._send({"type": "http.response.body", "body": rest})


async def _in_pieces(start: memoryview, end: bytes) -> AsyncIterator[bytes]:
    """httpx keeps a body of `bytes` for as long as the response, but a generator lets go of it."""
    for at in range(0, len(start), _UPLOAD_PIECE_BYTES):
        yield bytes(start[at : at + _UPLOAD_PIECE_BYTES])
    yield end


async def _prepend(first: io.BytesIO, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    async for piece in _in_pieces(first.getbuffer(), b""):
        yield piece
    async for piece in rest:
        yield piece


async def _send_response_start(send: Send, status: int, headers: RawHeaders) -> None:
    await send({"type": "http.response.start", "status": status, "headers": headers})


async def _send_error(send: Send, status: int, why: str) -> None:
    """Send the proxy's own error, in a format that the OpenAI and Anthropic clients both show."""
    error = {"type": "proxy_error", "message": f"streamcheck proxy: {why}"}
    await _send_response_start(send, status, [(b"content-type", b"application/json")])
    body = msgspec.json.encode({"type": "error", "error": error})
    await send({"type": "http.response.body", "body": body})
