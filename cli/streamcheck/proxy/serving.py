"""Listens, and runs the relay until Ctrl-C or SIGTERM."""

import errno
import os
import signal
import socket
from collections.abc import Callable
from ipaddress import ip_address

import httpx
import uvicorn

from streamcheck.capture.server import usable_settings
from streamcheck.errors import StreamcheckError
from streamcheck.proxy.relay import Relay

_GRACE_SECONDS = 2
"""How long a stream in flight may go on after the signal."""
_IDLE_SECONDS = 3600
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=2)
"""Servers close an idle connection after five seconds, and one reused just then would be a 502."""


def listen(host: str, port: int, upstream: httpx.URL) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (socket.gaierror, UnicodeError) as error:
        raise StreamcheckError(f"cannot listen on {host}: it is no known address") from error
    except OSError as error:
        cure = ": pass another --port" if error.errno == errno.EADDRINUSE else ""
        why = os.strerror(error.errno or 0).lower()
        raise StreamcheckError(f"cannot listen on {host}, port {port}: {why}{cure}") from error
    bound = ip_address(address[0])
    ours = {host, str(bound)}
    if bound.is_loopback or bound.is_unspecified:
        ours |= {"localhost", "0.0.0.0", "127.0.0.1"} if bound.version == 4 else {"::1"}
    if upstream.host in ours and upstream.port == port:
        listener.close()
        raise StreamcheckError("--url is the proxy itself: give the server, and another --port")
    # Each connection inherits this. Without it, a small piece waits for the last one's ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def new_client() -> httpx.AsyncClient:
    with usable_settings():
        return httpx.AsyncClient(limits=_LIMITS)


def serve(relay: Relay, listener: socket.socket, ready: Callable[[], None]) -> None:
    server = uvicorn.Server(
        uvicorn.Config(
            relay,
            interface="asgi3",
            http="h11",  # The other parser hides that a target was a whole URL.
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="critical",
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
    )
    # uvicorn raises the signal again once it has stopped, and the recordings are still to finish.
    _on_signals(lambda: setattr(server, "should_exit", True))
    ready()
    server.run([listener])
    _on_signals(relay.recorder.judge.close)
    relay.recorder.wait()


def _on_signals(do: Callable[[], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: do())
