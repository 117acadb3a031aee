"""Opens the listening socket, and runs the relay under uvicorn until Ctrl-C or SIGTERM."""

import errno
import os
import signal
import socket
from collections.abc import Callable
from ipaddress import ip_address

import httpx
import uvicorn

from streamcheck.capture.server import reporting_bad_http_settings
from streamcheck.errors import StreamcheckError
from streamcheck.proxy.relay import Relay

_GRACE_SECONDS = 2
"""How long a stream in flight may go on after the signal."""
_CLIENT_KEEP_ALIVE_SECONDS = 3600
_UPSTREAM_LIMITS = httpx.Limits(
    max_connections=None, max_keepalive_connections=20, keepalive_expiry=2
)
"""Idle connections expire well before the five seconds after which servers close them. Reusing a
connection just as the server closes it would give the client a 502."""


def listen(host: str, port: int, upstream: httpx.URL) -> socket.socket:
    """Return the listening socket. Refuse an `upstream` that would loop back to that socket."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (socket.gaierror, UnicodeError) as error:
        raise StreamcheckError(f"cannot listen on {host}: it is not a known address") from error
    except OSError as error:
        hint = ": pass another --port" if error.errno == errno.EADDRINUSE else ""
        why = os.strerror(error.errno or 0).lower()
        raise StreamcheckError(f"cannot listen on {host}, port {port}: {why}{hint}") from error
    bound = ip_address(address[0])
    own_hosts = {host, str(bound)}
    if bound.is_loopback or bound.is_unspecified:
        own_hosts |= {"localhost", "0.0.0.0", "127.0.0.1"} if bound.version == 4 else {"::1"}
    if upstream.host in own_hosts and upstream.port == port:
        listener.close()
        raise StreamcheckError("--url is the proxy itself: give the server, and another --port")
    # Accepted connections inherit this. Without it, a small chunk waits for the previous one's ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def new_client() -> httpx.AsyncClient:
    with reporting_bad_http_settings():
        return httpx.AsyncClient(limits=_UPSTREAM_LIMITS)


def serve(relay: Relay, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    """Serve until a signal comes, and then wait for the last recordings to be checked.

    Another signal during that wait skips the remaining checks.
    """
    server = uvicorn.Server(
        uvicorn.Config(
            relay,
            interface="asgi3",
            http="h11",  # httptools hides that a target was an absolute URL, which we refuse.
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="critical",
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=_CLIENT_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
    )
    # uvicorn raises the signal again after it has stopped. The default handler would then end the
    # process before the recordings are finished.
    _on_signals(lambda: setattr(server, "should_exit", True))
    on_ready()
    server.run([listener])
    _on_signals(relay.recorder.checker.close)
    relay.recorder.wait()


def _on_signals(handler: Callable[[], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: handler())
