"""The ASGI application: forwards each request to the server, and streams the response back."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, MutableMapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

import httpx
import msgspec

from streamcheck.capture.address import display_url
from streamcheck.capture.apis import api_for_path
from streamcheck.capture.secrets import Secrets
from streamcheck.capture.server import describe_network_error, has_stream_content_type
from streamcheck.model.stream import EndedBy
from streamcheck.proxy.recorder import ActiveRecording, Recorder, UpstreamResponse
from streamcheck.proxy.token_ids import TokenIdNegotiator
from streamcheck.proxy.upstream import RawHeaders, Upstream, end_to_end_headers

_Message = MutableMapping[str, Any]
_Receive = Callable[[], Awaitable[_Message]]
_Send = Callable[[_Message], Awaitable[None]]

_MAX_BUFFERED_BYTES = 1 << 27
"""A larger request body is forwarded as it arrives, and is left out of the recording."""
_TIMEOUT_EXTENSION = {"timeout": httpx.Timeout(None, connect=10).as_dict()}
"""Only connecting has a time limit. The client decides how long to wait for a response."""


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

    async def __call__(self, scope: _Message, receive: _Receive, send: _Send) -> None:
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
        self, relay: Relay, scope: _Message, url: httpx.URL, receive: _Receive, send: _Send
    ) -> None:
        self._relay, self._url, self._receive, self._send = relay, url, receive, send
        self._method: str = scope["method"]
        self._headers = end_to_end_headers(scope["headers"], without=(b"host", b"expect"))
        self._api = api_for_path(url.path) if self._method == "POST" else None
        self._secrets = Secrets(httpx.Headers(self._headers), url, body={})
        self._body_received = asyncio.Event()
        self._body: bytes | None = None
        self._sent_at = 0.0
        self._recording: ActiveRecording | None = None

    async def watch_for_disconnect(self) -> None:
        await self._body_received.wait()
        await self._receive()  # After the body, ASGI's only message is `http.disconnect`.
        raise _ClientDisconnected

    async def forward(self) -> None:
        try:
            response = await self._forward_request()
        except httpx.HTTPError as error:
            server = display_url(self._url.join("/"))
            why = f"{server}: {describe_network_error(error, self._secrets)}"
            self.notify(f"HTTP 502: {why}")
            await _send_error(self._send, httpx.codes.BAD_GATEWAY, why)
            return
        async with aclosing(response):
            if response.is_success and (self._api or has_stream_content_type(response)):
                self._recording = self._relay.recorder.start(
                    UpstreamResponse(
                        api=self._api,
                        response=response,
                        request_body=self._body,
                        sent_at=self._sent_at,
                    )
                )
            elif self._api:
                self.notify(f"HTTP {response.status_code}, so there is no stream to record")
            await self._forward_response(response)

    def end_recording(self, by: EndedBy, detail: str = "") -> None:
        """Record who ended the response. Only the first call counts."""
        recording, self._recording = self._recording, None
        if recording:
            recording.end(by, detail)

    def notify(self, message: str) -> None:
        self._relay.notify(
            self._secrets.mask_message(f"{self._method} {self._url.path}: {message}")
        )

    async def _forward_request(self) -> httpx.Response:
        """Read the client's request and send it on. Return the response with its body unread."""
        pieces, buffered = self._receive_body(), bytearray()
        async for piece in pieces:
            buffered += piece
            if len(buffered) > _MAX_BUFFERED_BYTES:
                return await self._send_upstream(_prepend(bytes(buffered), pieces))
        if self._api and self._relay.token_id_negotiator:
            return await self._relay.token_id_negotiator.send(
                self._api, bytes(buffered), self._send_upstream
            )
        return await self._send_upstream(bytes(buffered))

    async def _receive_body(self) -> AsyncIterator[bytes]:
        more = True
        while more:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise _ClientDisconnected
            more = message.get("more_body", False)
            yield message.get("body", b"")
        self._body_received.set()

    async def _send_upstream(self, body: bytes | AsyncIterator[bytes]) -> httpx.Response:
        headers = self._headers
        if isinstance(body, bytes):
            self._body = body
            if body:  # `--token-ids` may have changed the length, so httpx sets it afresh.
                headers = end_to_end_headers(headers, without=(b"content-length",))
        # `client.build_request` would add httpx's default headers, and earlier responses' cookies.
        request = httpx.Request(
            self._method, self._url, headers=headers, content=body, extensions=_TIMEOUT_EXTENSION
        )
        self._sent_at = time.perf_counter()
        return await self._relay.client.send(request, stream=True)

    async def _forward_response(self, response: httpx.Response) -> None:
        await _send_response_start(
            self._send, response.status_code, end_to_end_headers(response.headers.raw)
        )
        try:
            async for piece in response.aiter_raw():
                if self._recording:
                    self._recording.add(piece)
                await self._send({"type": "http.response.body", "body": piece, "more_body": True})
        except httpx.HTTPError as error:
            # Leaving the response unfinished breaks the client's connection too.
            self.end_recording("network", describe_network_error(error, self._secrets))
            return
        self.end_recording("server")
        await self._send({"type": "http.response.body"})


async def _prepend(first: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield first
    async for piece in rest:
        yield piece


async def _send_response_start(send: _Send, status: int, headers: RawHeaders) -> None:
    await send({"type": "http.response.start", "status": status, "headers": headers})


async def _send_error(send: _Send, status: int, why: str) -> None:
    """Send the proxy's own error, in a format that the OpenAI and Anthropic clients both show."""
    error = {"type": "proxy_error", "message": f"streamcheck proxy: {why}"}
    await _send_response_start(send, status, [(b"content-type", b"application/json")])
    body = msgspec.json.encode({"type": "error", "error": error})
    await send({"type": "http.response.body", "body": body})
