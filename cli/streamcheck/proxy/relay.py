"""The ASGI application: passes each request up, and each piece of its reply back."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, MutableMapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

import httpx
import msgspec

from streamcheck.capture.address import shown
from streamcheck.capture.apis import api_at
from streamcheck.capture.secrets import Secrets
from streamcheck.capture.server import explain, streams
from streamcheck.model.stream import EndedBy
from streamcheck.proxy.recorder import Exchange, Recorder, Recording
from streamcheck.proxy.token_ids import TokenIds
from streamcheck.proxy.upstream import RawHeaders, Upstream, end_to_end

_Message = MutableMapping[str, Any]
_Receive = Callable[[], Awaitable[_Message]]
_Send = Callable[[_Message], Awaitable[None]]

_HELD_BYTES = 1 << 27
"""A larger request is passed on as it comes, and is not in the recording."""
_TIMEOUT = {"timeout": httpx.Timeout(None, connect=10).as_dict()}
"""How long to wait for a reply is the client's business."""


class _ClientLeft(Exception):
    pass


@dataclass
class Relay:
    upstream: Upstream
    client: httpx.AsyncClient
    recorder: Recorder
    token_ids: TokenIds | None
    tell: Callable[[str], None]

    async def __call__(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        url = self.upstream.target(scope["raw_path"], scope["query_string"])
        if url is None:
            why = "the request's target must be a path on the server, with no .. in it"
            self.tell(f"refused a request: {why}")
            await _answer(send, httpx.codes.BAD_REQUEST, why)
            return
        passage = _Passage(self, scope, url, receive, send)
        try:
            async with asyncio.TaskGroup() as tasks:
                watching = tasks.create_task(passage.watch_client())
                await passage.run()
                watching.cancel()
        except* _ClientLeft:
            passage.end("client", "the client left")
        except* Exception as errors:  # A fault of ours, which must not go unseen.
            passage.tell(f"the proxy failed: {errors.exceptions[0]!r}")
        finally:
            passage.end("client", "the proxy was stopped")


class _Passage:
    """One request and its reply."""

    def __init__(
        self, relay: Relay, scope: _Message, url: httpx.URL, receive: _Receive, send: _Send
    ) -> None:
        self._relay, self._url, self._receive, self._send = relay, url, receive, send
        self._method: str = scope["method"]
        self._headers = end_to_end(scope["headers"], b"host", b"expect")
        self._api = api_at(url.path) if self._method == "POST" else None
        self._secrets = Secrets(httpx.Headers(self._headers), url, {})
        self._uploaded = asyncio.Event()
        self._body: bytes | None = None
        self._sent = 0.0
        self._recording: Recording | None = None

    async def watch_client(self) -> None:
        await self._uploaded.wait()
        await self._receive()  # All that can follow the body is the end of the connection.
        raise _ClientLeft

    async def run(self) -> None:
        try:
            response = await self._open()
        except httpx.HTTPError as error:
            why = f"{shown(self._url.join('/'))}: {explain(error, self._secrets)}"
            self.tell(f"HTTP 502: {why}")
            await _answer(self._send, httpx.codes.BAD_GATEWAY, why)
            return
        async with aclosing(response):
            if response.is_success and (self._api or streams(response)):
                self._recording = self._relay.recorder.start(
                    Exchange(self._api, response, self._body, self._sent)
                )
            elif self._api:
                self.tell(f"HTTP {response.status_code}, so there is no stream to record")
            await self._pass_back(response)

    def end(self, by: EndedBy, detail: str = "") -> None:
        """The first to say who ended the reply is right."""
        recording, self._recording = self._recording, None
        if recording:
            recording.end(by, detail)

    def tell(self, words: str) -> None:
        self._relay.tell(self._secrets.mask_message(f"{self._method} {self._url.path}: {words}"))

    async def _open(self) -> httpx.Response:
        pieces, held = self._upload(), bytearray()
        async for piece in pieces:
            held += piece
            if len(held) > _HELD_BYTES:
                return await self._ask(_chained(bytes(held), pieces))
        if self._api and self._relay.token_ids:
            return await self._relay.token_ids.send(self._api, bytes(held), self._ask)
        return await self._ask(bytes(held))

    async def _upload(self) -> AsyncIterator[bytes]:
        more = True
        while more:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise _ClientLeft
            more = message.get("more_body", False)
            yield message.get("body", b"")
        self._uploaded.set()

    async def _ask(self, body: bytes | AsyncIterator[bytes]) -> httpx.Response:
        headers = self._headers
        if isinstance(body, bytes):
            self._body = body
            if body:  # Its length may have changed.
                headers = end_to_end(headers, b"content-length")
        # Made by hand, it gets none of httpx's own headers, and no cookie from an earlier reply.
        request = httpx.Request(
            self._method, self._url, headers=headers, content=body, extensions=_TIMEOUT
        )
        self._sent = time.perf_counter()
        return await self._relay.client.send(request, stream=True)

    async def _pass_back(self, response: httpx.Response) -> None:
        await _start(self._send, response.status_code, end_to_end(response.headers.raw))
        try:
            async for piece in response.aiter_raw():
                if self._recording:
                    self._recording.add(piece)
                await self._send({"type": "http.response.body", "body": piece, "more_body": True})
        except httpx.HTTPError as error:
            # The reply is left unfinished, so the client's connection breaks as ours did.
            self.end("network", explain(error, self._secrets))
            return
        self.end("server")
        await self._send({"type": "http.response.body"})


async def _chained(first: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield first
    async for piece in rest:
        yield piece


async def _start(send: _Send, status: int, headers: RawHeaders) -> None:
    await send({"type": "http.response.start", "status": status, "headers": headers})


async def _answer(send: _Send, status: int, why: str) -> None:
    """The OpenAI and Anthropic clients both show an error of this shape."""
    error = {"type": "proxy_error", "message": f"streamcheck proxy: {why}"}
    await _start(send, status, [(b"content-type", b"application/json")])
    body = msgspec.json.encode({"type": "error", "error": error})
    await send({"type": "http.response.body", "body": body})
