"""Asks the server what it is: for the recording's header, and to know how to ask it for tokens.

The question needs a client's credentials, so it is first asked when a request comes. The answer
soon expires, because a server may be restarted with another release while the proxy runs.
"""

import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import NamedTuple

import httpx

from streamcheck.capture.address import parse_address
from streamcheck.capture.secrets import Secrets
from streamcheck.capture.server import RequestRefused, ServedModel, Server
from streamcheck.capture.server_profiles import UNKNOWN, ServerProfile

_REQUEST_TIMEOUT_SECONDS = 10
_WAIT_SECONDS = 2
_SECONDS_VALID = 5
_SECONDS_VALID_IF_UNNAMED = 60
"""A hosted API never gives its name, and should not be asked for it before every stream."""


class ServerIdentity(NamedTuple):
    profile: ServerProfile = UNKNOWN
    name_and_version: str | None = None
    models: Sequence[ServedModel] = ()


def connect(url: httpx.URL, headers: httpx.Headers) -> Server:
    """Return a client for the server of this request, which uses the request's credentials."""
    about_the_body = ("content-", "accept", "transfer-encoding")
    kept = {name: value for name, value in headers.items() if not name.startswith(about_the_body)}
    secrets = Secrets(headers, url, body={})
    return Server(parse_address(str(url)), kept, _REQUEST_TIMEOUT_SECONDS, secrets)


class IdentityLookup:
    """One look-up, on a thread of its own. Until it ends, `identity` is the previous answer."""

    def __init__(
        self, url: httpx.URL, headers: httpx.Headers, previous: "IdentityLookup | None"
    ) -> None:
        self.identity: ServerIdentity = previous.identity if previous else ServerIdentity()
        self.has_answer: bool = previous.has_answer if previous else False
        self._started_at = time.monotonic()
        self._expires_at: float | None = None
        threading.Thread(target=self._run, args=(url, headers), daemon=True).start()

    @property
    def is_worth_waiting_for(self) -> bool:
        return self._expires_at is None and time.monotonic() < self._started_at + _WAIT_SECONDS

    @property
    def has_expired(self) -> bool:
        return self._expires_at is not None and time.monotonic() >= self._expires_at

    def _run(self, url: httpx.URL, headers: httpx.Headers) -> None:
        seconds_valid = 0
        # A stream is worth recording without the server's name, whatever the reason for lacking it.
        with suppress(Exception), closing(connect(url, headers)) as server:
            try:
                models = server.models()
            except RequestRefused as refusal:
                if httpx.codes.is_server_error(refusal.status):
                    raise  # The server may still be loading its model.
                models = []
            server.identify(models)
            self.identity = ServerIdentity(server.profile, server.name_and_version, models)
            self.has_answer = True
            seconds_valid = _SECONDS_VALID if server.name_and_version else _SECONDS_VALID_IF_UNNAMED
        self._expires_at = time.monotonic() + seconds_valid


class Identifier:
    def __init__(self) -> None:
        self._by_path: dict[str, IdentityLookup] = {}
        """A gateway can have another server behind each path."""

    def last_answer(self, url: httpx.URL) -> ServerIdentity:
        lookup = self._by_path.get(url.path)
        return lookup.identity if lookup else ServerIdentity()

    def look_up(self, url: httpx.URL, headers: httpx.Headers) -> IdentityLookup:
        """Return the current look-up for the server of this request. This never blocks."""
        lookup = self._by_path.get(url.path)
        if not lookup or lookup.has_expired:
            lookup = IdentityLookup(url, headers, previous=lookup)
            self._by_path[url.path] = lookup
        return lookup
