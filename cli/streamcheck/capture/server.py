"""Talks to one OpenAI-compatible server, and turns its failures into one line each."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import httpx
import msgspec

from streamcheck.capture.address import Address, shown
from streamcheck.capture.secrets import Secrets
from streamcheck.errors import StreamcheckError
from streamcheck.model.wording import shorten
from streamcheck.wire.chat import error_message

_SIDE_TIMEOUT = 10.0
"""For what is merely nice to know, and for connecting."""
_ERROR_BYTES = 1 << 16


class Refused(StreamcheckError):
    def __init__(self, line: str, status: int, said: str) -> None:
        super().__init__(line)
        self.status = status
        self.said = said


class Model(NamedTuple):
    name: str
    root: str | None = None
    """What vLLM loaded: a name on the Hub, or a folder."""


class Server:
    def __init__(
        self, address: Address, headers: Mapping[str, str], timeout: float, secrets: Secrets
    ) -> None:
        self.address = address
        self.timeout = timeout
        self.secrets = secrets
        self._side_timeout = min(timeout, _SIDE_TIMEOUT)
        # A compressing proxy gathers chunks up, and their times would be its own.
        all_headers = httpx.Headers({"Accept-Encoding": "identity"})
        all_headers.update(headers)
        try:
            self._client = httpx.Client(headers=all_headers)
        except (ValueError, OSError, ImportError, httpx.InvalidURL) as error:
            reason = type(error).__name__  # Its words may hold a proxy's password.
            raise StreamcheckError(
                f"the proxy or certificate settings are unusable: {reason}"
            ) from None

    def close(self) -> None:
        self._client.close()

    def models(self) -> list[Model]:
        match self._json(self.address.api("models")):
            case {"data": [*entries]}:
                named = [e for e in entries if isinstance(e, dict) and isinstance(e.get("id"), str)]
                roots = [e.get("root") if isinstance(e.get("root"), str) else None for e in named]
                return [Model(e["id"], root) for e, root in zip(named, roots, strict=True)]
        return []

    def version(self) -> str | None:
        try:
            match self._json(self.address.beside_api("version")):
                case {"version": str(version)}:
                    return self.secrets.mask_message(version)
        except StreamcheckError:
            pass
        return None

    def tokenize(self, model: str, text: str) -> list[int]:
        body = {"model": model, "prompt": text, "add_special_tokens": False}
        match self._json(self.address.beside_api("tokenize"), body):
            case {"tokens": [*ids]} if ids and all(type(i) is int for i in ids):
                return ids
        raise StreamcheckError("/tokenize gave no token IDs")

    def detokenize(self, model: str, ids: list[int]) -> str:
        match self._json(self.address.beside_api("detokenize"), {"model": model, "tokens": ids}):
            case {"prompt": str(text)}:
                return text
        raise StreamcheckError("/detokenize gave no text")

    def chat(self, body: Mapping[str, Any], patience: float = 0) -> httpx.Response:
        """Return the response with its body unread."""
        return self._send(self.address.api("chat/completions"), body, self.timeout + patience)

    @contextmanager
    def reaching(self, url: httpx.URL) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPError as error:
            raise StreamcheckError(f"{shown(url)}: {self.explain(error)}") from None

    def explain(self, error: httpx.HTTPError) -> str:
        if isinstance(error, httpx.ConnectTimeout):
            return "timed out while connecting"
        if isinstance(error, httpx.TimeoutException):
            return "timed out waiting for the server (see --timeout)"
        reason = re.sub(r"\[Errno -?\d+\] ", "", self.secrets.mask_message(str(error)))
        if "WRONG_VERSION_NUMBER" in reason or "RECORD_LAYER" in reason:
            return "the server does not speak TLS: try http://"
        if isinstance(error, httpx.ConnectError):
            return f"cannot connect: {reason}. Is the server running there?"
        return reason or type(error).__name__

    def _json(self, url: httpx.URL, body: Mapping[str, Any] | None = None) -> Any:
        response = self._send(url, body, self._side_timeout)
        with self.reaching(url):
            data = response.read()
        try:
            return msgspec.json.decode(data)
        except (ValueError, RecursionError):
            return None

    def _send(self, url: httpx.URL, body: Mapping[str, Any] | None, wait: float) -> httpx.Response:
        timeout = httpx.Timeout(wait, connect=self._side_timeout)
        method = "GET" if body is None else "POST"
        with self.reaching(url):
            request = self._client.build_request(method, url, json=body, timeout=timeout)
            response = self._client.send(request, stream=True)
            if response.is_success:
                return response
            said = self.secrets.mask_message(error_message(read_start(response.iter_bytes())))
            response.close()
        status = response.status_code
        if response.next_request:
            said = f"it has moved to {shown(response.next_request.url)}"
        line = f"{shown(url)}: HTTP {status}: {shorten(said, 400) or response.reason_phrase}"
        if status == httpx.codes.UNAUTHORIZED:
            line += " (set OPENAI_API_KEY, or pass --header)"
        raise Refused(line, status, said)


def read_start(reads: Iterator[bytes]) -> bytes:
    """Read as much of a body as a message can use."""
    data = b""
    for more in reads:
        data += more
        if len(data) >= _ERROR_BYTES:
            break
    return data
