"""The HTTP client for one server. Each failure becomes a one-line error with no secret in it."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import httpx
import msgspec

from streamcheck.capture.address import Address, display_url
from streamcheck.capture.apis import CHAT, Api
from streamcheck.capture.secrets import Secrets
from streamcheck.capture.server_profiles import OLLAMA, PROFILES_BY_OWNER, UNKNOWN
from streamcheck.errors import StreamcheckError
from streamcheck.model.wording import shorten
from streamcheck.wire import error_message

_SHORT_TIMEOUT = 10.0
"""The limit in seconds for connecting, and for requests that generate nothing, like `/version`."""
_MAX_ERROR_BYTES = 1 << 16
BAD_REQUEST_STATUSES = (httpx.codes.BAD_REQUEST, httpx.codes.UNPROCESSABLE_ENTITY)
"""The statuses with which servers refuse a request field that they do not support."""


class RequestRefused(StreamcheckError):
    """The server answered with a status other than 2xx."""

    def __init__(self, message: str, status: int, server_message: str) -> None:
        super().__init__(message)
        self.status = status
        self.server_message = server_message


class ServedModel(NamedTuple):
    """An entry of `/v1/models`."""

    name: str
    root: str | None = None
    """What the server loaded: a name on the Hugging Face Hub, or a folder."""
    owned_by: str | None = None


class Server:
    """Call `identify` first: requests for tokens differ from one kind of server to another."""

    def __init__(
        self,
        address: Address,
        headers: Mapping[str, str],
        timeout: float,
        secrets: Secrets,
        api: Api = CHAT,
    ) -> None:
        self.api = api
        self.profile = UNKNOWN
        self.version: str | None = None
        self.address = address
        self.timeout = timeout
        self.secrets = secrets
        self._short_timeout = min(timeout, _SHORT_TIMEOUT)
        # A proxy that compresses also buffers chunks, which would distort their arrival times.
        all_headers = httpx.Headers({"Accept-Encoding": "identity"})
        all_headers.update(headers)
        with reporting_bad_http_settings():
            self._client = httpx.Client(headers=all_headers)

    def close(self) -> None:
        self._client.close()

    def models(self) -> list[ServedModel]:
        match self._fetch_json(self.address.url_for("models")):
            case {"data": [*entries]}:
                return [
                    ServedModel(
                        name=entry["id"],
                        root=_str_or_none(entry.get("root")),
                        owned_by=_str_or_none(entry.get("owned_by")),
                    )
                    for entry in entries
                    if isinstance(entry, dict) and isinstance(entry.get("id"), str)
                ]
        return []

    def identify(self, models: Sequence[ServedModel]) -> None:
        """Set `profile` and `version`.

        Most servers put their own name in each model's `owned_by`. Ollama puts the model's
        publisher there, so it is recognised by its version endpoint instead.
        """
        owners = [model.owned_by for model in models if model.owned_by in PROFILES_BY_OWNER]
        self.profile = PROFILES_BY_OWNER[owners[0]] if owners else UNKNOWN
        for profile in [self.profile] if owners else [UNKNOWN, OLLAMA]:
            with suppress(StreamcheckError):
                info = self._fetch_json(self.address.url_for(f"/{profile.version_path}"))
                version = info.get(profile.version_field) if isinstance(info, dict) else None
                if version and isinstance(version, str):
                    self.profile, self.version = profile, self.secrets.mask_message(version)
                    return

    @property
    def name_and_version(self) -> str | None:
        return " ".join(filter(None, (self.profile.name, self.version))) or None

    def tokenize(self, model: str, text: str) -> list[int]:
        body = {"model": model, self.profile.tokenize_text_field: text, "add_special_tokens": False}
        return self._post_tokenize(body)

    def detokenize(self, model: str, ids: list[int]) -> str:
        body = {"model": model, "tokens": ids, **self.profile.detokenize_fields}
        match self._fetch_json(self.address.url_for("/detokenize"), body):
            case {"prompt": str(text)} | {"text": str(text)} | {"content": str(text)}:
                return text
        raise StreamcheckError("/detokenize gave no text")

    def rendered_prompt_ids(self, body: Mapping[str, Any]) -> list[int]:
        """Ask llama.cpp for a chat request's prompt token IDs, which its stream leaves out."""
        match self._fetch_json(self.address.url_for("/apply-template"), body):
            case {"prompt": str(text)}:
                model = body.get("model")
                return self._post_tokenize({"model": model, "content": text, "add_special": True})
        raise StreamcheckError("/apply-template gave no prompt")

    def send_request(self, body: Mapping[str, Any], extra_timeout: float = 0) -> httpx.Response:
        """Post to the API's endpoint, and return the response with its body unread."""
        return self._send(self.address.url_for(self.api.path), body, self.timeout + extra_timeout)

    @contextmanager
    def reporting_network_errors(self, url: httpx.URL) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPError as error:
            why = describe_network_error(error, self.secrets)
            raise StreamcheckError(f"{display_url(url)}: {why}") from None

    def _post_tokenize(self, body: Mapping[str, Any]) -> list[int]:
        match self._fetch_json(self.address.url_for("/tokenize"), body):
            case {"tokens": [*ids]} if ids and all(type(i) is int for i in ids):
                return ids
        raise StreamcheckError("/tokenize gave no token IDs")

    def _fetch_json(self, url: httpx.URL, body: Mapping[str, Any] | None = None) -> Any:
        """Return the decoded response, or None if it is not JSON."""
        response = self._send(url, body, self._short_timeout)
        with self.reporting_network_errors(url):
            data = response.read()
        try:
            return msgspec.json.decode(data)
        except (ValueError, RecursionError):
            return None

    def _send(
        self, url: httpx.URL, body: Mapping[str, Any] | None, timeout_seconds: float
    ) -> httpx.Response:
        timeout = httpx.Timeout(timeout_seconds, connect=self._short_timeout)
        method = "GET" if body is None else "POST"
        with self.reporting_network_errors(url):
            request = self._client.build_request(method, url, json=body, timeout=timeout)
            response = self._client.send(request, stream=True)
            if response.is_success:
                return response
            error_body = read_error_body(response.iter_bytes())
            server_message = self.secrets.mask_message(error_message(error_body))
            response.close()
        status = response.status_code
        if response.next_request:
            server_message = f"it has moved to {display_url(response.next_request.url)}"
        why = shorten(server_message, 400) or response.reason_phrase
        message = f"{display_url(url)}: HTTP {status}: {why}"
        if status == httpx.codes.UNAUTHORIZED:
            message += f" (set {' or '.join(self.api.key_variables)}, or pass --header)"
        raise RequestRefused(message, status, server_message)


@contextmanager
def reporting_bad_http_settings() -> Iterator[None]:
    """Wrap the creation of an httpx client, which reads proxy and certificate variables."""
    try:
        yield
    except (ValueError, OSError, ImportError, httpx.InvalidURL) as error:
        why = type(error).__name__  # The error's message may hold a proxy's password.
        raise StreamcheckError(f"the proxy or certificate settings are unusable: {why}") from None


def describe_network_error(error: httpx.HTTPError, secrets: Secrets) -> str:
    if isinstance(error, httpx.ConnectTimeout):
        return "timed out while connecting"
    if isinstance(error, httpx.TimeoutException):
        return "timed out waiting for the server (see --timeout)"
    reason = re.sub(r"\[Errno -?\d+\] ", "", secrets.mask_message(_root_cause_message(error)))
    if "WRONG_VERSION_NUMBER" in reason or "RECORD_LAYER" in reason:
        return "the server does not speak TLS: try http://"
    if isinstance(error, httpx.ConnectError):
        return f"cannot connect: {reason}. Is the server running there?"
    return reason or type(error).__name__


def _root_cause_message(error: BaseException) -> str:
    """Return the operating system's message for a connection error, or else the error's own.

    Under asyncio the OS error is several causes deep, and sometimes inside an exception group.
    """
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ConnectionError) and cause.errno:
            return os.strerror(cause.errno)
        first_in_group = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else None
        cause = first_in_group or cause.__cause__ or cause.__context__
    return str(error)


def has_stream_content_type(response: httpx.Response) -> bool:
    """Return whether the content type is server-sent events, or Ollama's JSON lines."""
    return bool(re.search("event-stream|ndjson", response.headers.get("content-type", ""), re.I))


def _str_or_none(value: object) -> str | None:
    return value if isinstance(value, str) else None


def read_error_body(reads: Iterator[bytes]) -> bytes:
    """Read only as much of a response body as an error message needs."""
    body = b""
    for data in reads:
        body += data
        if len(body) >= _MAX_ERROR_BYTES:
            break
    return body
