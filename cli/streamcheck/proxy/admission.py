"""Accepts only as many clients as the limit on open files can serve. The others wait their turn.

If every client were accepted, they could take all the files. Then none of them could be connected
to the server, and nothing could be recorded. So the rest stay in the system's queue of connections.
While any are there, the accepted clients give up their connections as their responses end.
"""

import errno
import math
import os
import select
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from streamcheck.proxy.relay import Message, Receive, Relay, Send

_IDLE_SECONDS = 5
"""vLLM closes an idle connection after this long, so its clients are used to that."""
_SECONDS_CROWDED = 2
"""After a refusal, asyncio tries to accept again in one second."""
_SECONDS_BETWEEN_REFUSALS = 0.5


@dataclass
class _Client:
    connection: socket.socket
    idle_since: float
    request_count: int = 0
    """How many of its requests are being handled. One may begin just before the last has ended."""


class LimitedListener(socket.socket):
    """It takes over a listening socket. Each request on it must pass through `handle`."""

    def __init__(self, listener: socket.socket, max_clients: float) -> None:
        super().__init__(fileno=listener.detach())
        self._max_clients = max_clients
        self._clients: dict[tuple[str, int], _Client] = {}
        self._refused_at = -math.inf

    def accept(self) -> tuple[socket.socket, Any]:
        self._clients = {k: c for k, c in self._clients.items() if c.connection.fileno() >= 0}
        now = time.monotonic()
        if len(self._clients) < self._max_clients:
            connection, address = super().accept()
            self._clients[address[:2]] = _Client(connection, idle_since=now)
            return connection, address
        is_anyone_waiting, _, _ = select.select([self], [], [], 0)
        if not is_anyone_waiting or now < self._refused_at + _SECONDS_BETWEEN_REFUSALS:
            raise BlockingIOError
        self._refused_at = now
        for client in self._clients.values():
            if not client.request_count and client.idle_since < now - _IDLE_SECONDS:
                with suppress(OSError):  # uvicorn then sends what is left, and closes it.
                    client.connection.shutdown(socket.SHUT_RD)
        # On this error, asyncio reports it and stops accepting for a while.
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    async def handle(self, relay: Relay, scope: Message, receive: Receive, send: Send) -> None:
        async def send_closing_if_crowded(message: Message) -> None:
            if "headers" in message and time.monotonic() < self._refused_at + _SECONDS_CROWDED:
                message["headers"] = [*message["headers"], (b"connection", b"close")]
            await send(message)

        # On Windows, which has no such limit, asyncio does not call `accept`.
        if not (client := self._clients.get(scope["client"])):
            await relay(scope, receive, send)
            return
        client.request_count += 1
        try:
            await relay(scope, receive, send_closing_if_crowded)
        finally:
            client.request_count -= 1
            client.idle_since = time.monotonic()
