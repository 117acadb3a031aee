"""Talks to one server, and turns its failures into one line each."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import httpx
import msgspec

from streamcheck.capture.address import Address, shown
from streamcheck.capture.apis import CHAT, Api
from streamcheck.capture.secrets import Secrets
from streamcheck.capture.software import BY_OWNER, OLLAMA, UNKNOWN
from streamcheck.errors import StreamcheckError
from streamcheck.model.wording import shorten
from streamcheck.wire import error_message

_SIDE_TIMEOUT = 10.0
"""For what is merely nice to know, and for connecting."""
_ERROR_BYTES = 1 << 16
MALFORMED = (httpx.codes.BAD_REQUEST, httpx.codes.UNPROCESSABLE_ENTITY)
"""How a server refuses a field."""


class Refused(StreamcheckError):
    def __init__(self, line: str, status: int, said: str) -> None:
        super().__init__(line)
        self.status = status
        self.said = said


class Model(NamedTuple):
    name: str
    root: str | None = None
    """What vLLM loaded: a name on the Hub, or a folder."""
    owner: str | None = None


class Server:
    def __init__(
        self,
        address: Address,
        headers: Mapping[str, str],
        timeout: float,
        secrets: Secrets,
        api: Api = CHAT,
    ) -> None:
        self.api = api
        self.software = UNKNOWN
        self.version: str | None = None
        self.address = address
        self.timeout = timeout
        self.secrets = secrets
        self._side_timeout = min(timeout, _SIDE_TIMEOUT)
        # A compressing proxy gathers chunks up, and their times would be its own.
        all_headers = httpx.Headers({"Accept-Encoding": "identity"})
        all_headers.update(headers)
        with usable_settings():
            self._client = httpx.Client(headers=all_headers)

    def close(self) -> None:
        self._client.close()

    def models(self) -> list[Model]:
        match self._json(self.address.api("models")):
            case {"data": [*entries]}:
                return [
                    Model(entry["id"], _text(entry.get("root")), _text(entry.get("owned_by")))
                    for entry in entries
                    if isinstance(entry, dict) and isinstance(entry.get("id"), str)
                ]
        return []

    def identify(self, models: Sequence[Model]) -> None:
        """Learn which server this is. Ollama's models are owned by whoever published them."""
        named = next((BY_OWNER[model.owner] for model in models if model.owner in BY_OWNER), None)
        self.software = named or UNKNOWN
        for software in [named] if named else [UNKNOWN, OLLAMA]:
            with suppress(StreamcheckError):
                said = self._json(self.address.api(f"/{software.version_path}"))
                if isinstance(said, dict) and (version := _text(said.get(software.version_field))):
                    self.software, self.version = software, self.secrets.mask_message(version)
                    return

    @property
    def title(self) -> str | None:
        return " ".join(filter(None, (self.software.name, self.version))) or None

    def tokenize(self, model: str, text: str) -> list[int]:
        body = {"model": model, self.software.text_field: text, "add_special_tokens": False}
        return self._token_ids(body)

    def detokenize(self, model: str, ids: list[int]) -> str:
        body = {"model": model, "tokens": ids, **self.software.detokenizing}
        match self._json(self.address.api("/detokenize"), body):
            case {"prompt": str(text)} | {"text": str(text)} | {"content": str(text)}:
                return text
        raise StreamcheckError("/detokenize gave no text")

    def rendered_prompt(self, body: Mapping[str, Any]) -> list[int]:
        """Return the IDs that llama.cpp makes of a chat request, which its stream does not give."""
        match self._json(self.address.api("/apply-template"), body):
            case {"prompt": str(text)}:
                model = body.get("model")
                return self._token_ids({"model": model, "content": text, "add_special": True})
        raise StreamcheckError("/apply-template gave no prompt")

    def ask(self, body: Mapping[str, Any], patience: float = 0) -> httpx.Response:
        """Return the response with its body unread."""
        return self._send(self.address.api(self.api.path), body, self.timeout + patience)

    @contextmanager
    def reaching(self, url: httpx.URL) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPError as error:
            raise StreamcheckError(f"{shown(url)}: {explain(error, self.secrets)}") from None

    def _token_ids(self, body: Mapping[str, Any]) -> list[int]:
        match self._json(self.address.api("/tokenize"), body):
            case {"tokens": [*ids]} if ids and all(type(i) is int for i in ids):
                return ids
        raise StreamcheckError("/tokenize gave no token IDs")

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
            line += f" (set {' or '.join(self.api.keys)}, or pass --header)"
        raise Refused(line, status, said)


@contextmanager
def usable_settings() -> Iterator[None]:
    """Making a client reads the environment's proxies and certificates."""
    try:
        yield
    except (ValueError, OSError, ImportError, httpx.InvalidURL) as error:
        why = type(error).__name__  # Its words may hold a proxy's password.
        raise StreamcheckError(f"the proxy or certificate settings are unusable: {why}") from None


def explain(error: httpx.HTTPError, secrets: Secrets) -> str:
    if isinstance(error, httpx.ConnectTimeout):
        return "timed out while connecting"
    if isinstance(error, httpx.TimeoutException):
        return "timed out waiting for the server (see --timeout)"
    reason = re.sub(r"\[Errno -?\d+\] ", "", secrets.mask_message(_root_words(error)))
    if "WRONG_VERSION_NUMBER" in reason or "RECORD_LAYER" in reason:
        return "the server does not speak TLS: try http://"
    if isinstance(error, httpx.ConnectError):
        return f"cannot connect: {reason}. Is the server running there?"
    return reason or type(error).__name__


def _root_words(error: BaseException) -> str:
    """Under asyncio, what the system said is some causes down, and at times in a group."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ConnectionError) and cause.errno:
            return os.strerror(cause.errno)
        grouped = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else None
        cause = grouped or cause.__cause__ or cause.__context__
    return str(error)


def streams(response: httpx.Response) -> bool:
    """Say whether its type is that of events, or of JSON lines as Ollama sends them."""
    return bool(re.search("event-stream|ndjson", response.headers.get("content-type", ""), re.I))


def _text(value: object) -> str | None:
    return value if isinstance(value, str) else None


def read_start(reads: Iterator[bytes]) -> bytes:
    """Read as much of a body as a message can use."""
    data = b""
    for more in reads:
        data += more
        if len(data) >= _ERROR_BYTES:
            break
    return data
