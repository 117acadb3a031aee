"""Opens the listening socket, and runs the relay under uvicorn until a signal stops it."""

import asyncio
import errno
import os
import socket
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from ipaddress import ip_address
from typing import Any

import httpx
import uvicorn

from streamcheck.capture.network_errors import reporting_bad_http_settings
from streamcheck.errors import StreamcheckError
from streamcheck.proxy.admission import LimitedListener
from streamcheck.proxy.open_files import TOO_MANY_OPEN_FILES, is_out_of_files, max_clients
from streamcheck.proxy.relay import Relay
from streamcheck.proxy.stopping import stop_on_signals

_GRACE_SECONDS = 2
"""How long a stream in flight may go on after the signal."""
_CLIENT_KEEP_ALIVE_SECONDS = 3600
_SECONDS_BETWEEN_LOOP_ERRORS = 10
_UPSTREAM_LIMITS = httpx.Limits(
    max_connections=None, max_keepalive_connections=20, keepalive_expiry=2
)
"""Idle connections expire well before the five seconds after which servers close them. Reusing a
connection just as the server closes it would give the client a 502."""


def listen(host: str, port: int, upstream: httpx.URL) -> LimitedListener:
    """Return the listening socket. Refuse an `upstream` that would loop back to that socket."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (socket.gaierror, UnicodeError) as error:
        raise StreamcheckError(
            f"cannot listen on {host}: it is not a known address: pass another --host"
        ) from error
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
    return LimitedListener(listener, max_clients())


def new_client() -> httpx.AsyncClient:
    with reporting_bad_http_settings():
        return httpx.AsyncClient(limits=_UPSTREAM_LIMITS)


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """uvicorn would keep a signal from our own handlers until it has stopped."""
        return nullcontext()


def serve(
    relay: Relay,
    listener: LimitedListener,
    on_ready: Callable[[], None],
    skip_checks: Callable[[], None],
) -> None:
    """Serve until a signal comes. `skip_checks` is called when there is no more time for them."""
    server = _Server(
        uvicorn.Config(
            partial(listener.handle, relay),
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
    quiet_until = 0.0

    def report_loop_error(_: object, context: dict[str, Any]) -> None:
        """asyncio would print a traceback for each connection that it fails to accept."""
        nonlocal quiet_until
        if time.monotonic() > quiet_until and not server.should_exit:
            quiet_until = time.monotonic() + _SECONDS_BETWEEN_LOOP_ERRORS
            out_of_files = is_out_of_files(context.get("exception"))
            relay.notify(TOO_MANY_OPEN_FILES if out_of_files else context["message"])

    def skip_the_rest() -> None:
        server.force_exit = True
        skip_checks()

    stop_on_signals(lambda: setattr(server, "should_exit", True), skip_the_rest)
    on_ready()
    with asyncio.Runner() as runner:
        runner.get_loop().set_exception_handler(report_loop_error)
        runner.run(server.serve([listener]))
