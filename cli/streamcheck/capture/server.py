"""The HTTP client for one server. Each failure becomes a one-line error with no secret in it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import httpx
import msgspec

from streamcheck.capture.address import Address, display_url
from streamcheck.capture.apis import CHAT, Api
from streamcheck.capture.http_proxies import proxy_for
from streamcheck.capture.network_errors import (
    describe_network_error,
    how_to_bypass,
    reporting_bad_http_settings,
    without_proxy_password,
)
from streamcheck.capture.secrets import Secrets
from streamcheck.capture.server_profiles import DYNAMO, OLLAMA, PROFILES_BY_OWNER, UNKNOWN
from streamcheck.errors import StreamcheckError
from streamcheck.model.wording import shorten
from streamcheck.wire import error_message

_SHORT_TIMEOUT = 10.0
"""The limit in seconds for connecting, and for requests that generate nothing, like `/version`."""
_MAX_ERROR_BYTES = 1 << 16
BAD_REQUEST_STATUSES = (httpx.codes.BAD_REQUEST, httpx.codes.UNPROCESSABLE_ENTITY)
"""The statuses with which servers refuse a request field that they do not support."""
_STATUSES_OF_THE_API = (*BAD_REQUEST_STATUSES, 401, 429)
"""An HTTP proxy does not answer with these itself."""


class RequestRefused(StreamcheckError):
    """The server answered with a status other than 2xx."""

    def __init__(
        self, message: str, response: httpx.Response, server_message: str, body: str
    ) -> None:
        super().__init__(message)
        self.status = response.status_code
        self.retry_after: str | None = response.headers.get("retry-after")
        self.server_message = server_message
        self.body = body
        """The body of the response, with its secrets masked."""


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
        publisher there, so it is recognised by its version endpoint instead. Dynamo puts "nvidia"
        there, as do other hosts of NVIDIA's models, so its API's title has to confirm it.
        """
        if any(model.owned_by == DYNAMO.owned_by for model in models) and self._identify_dynamo():
            return
        owners = [model.owned_by for model in models if model.owned_by in PROFILES_BY_OWNER]
        self.profile = PROFILES_BY_OWNER[owners[0]] if owners else UNKNOWN
        for profile in [self.profile] if owners else [UNKNOWN, OLLAMA]:
            with suppress(StreamcheckError):
                info = self._fetch_json(self.address.url_for(f"/{profile.version_path}"))
                version = info.get(profile.version_field) if isinstance(info, dict) else None
                if version and isinstance(version, str):
                    self.profile, self.version = profile, self.secrets.mask_message(version)
                    return

    def _identify_dynamo(self) -> bool:
        with suppress(StreamcheckError):
            match self._fetch_json(self.address.url_for(f"/{DYNAMO.version_path}")):
                case {"info": {"title": str(title), "version": str(version)}} if "Dynamo" in title:
                    self.profile, self.version = DYNAMO, self.secrets.mask_message(version)
        return self.profile is DYNAMO

    @property
    def name_and_version(self) -> str | None:
        return " ".join(filter(None, (self.profile.name, self.version))) or None

    def tokenize(self, model: str, text: str) -> list[int]:
        body = {"model": model, self.profile.tokenize_text_field: text, "add_special_tokens": False}
        return self.post_tokenize(body)

    def detokenize(self, model: str, ids: list[int]) -> str:
        body = {"model": model, "tokens": ids, **self.profile.detokenize_fields}
        match self._fetch_json(self.address.url_for("/detokenize"), body):
            case {"prompt": str(text)} | {"text": str(text)} | {"content": str(text)}:
                return text
        raise StreamcheckError("/detokenize gave no text")

    def props(self) -> Mapping[str, Any]:
        """Ask llama.cpp for its properties, which include its chat template."""
        props = self._fetch_json(self.address.url_for("/props"))
        return props if isinstance(props, dict) else {}

    def rendered_prompt_ids(self, body: Mapping[str, Any]) -> list[int]:
        """Ask llama.cpp for a chat request's prompt token IDs, which its stream leaves out."""
        match self._fetch_json(self.address.url_for("/apply-template"), body):
            case {"prompt": str(text)}:
                model = body.get("model")
                return self.post_tokenize({"model": model, "content": text, "add_special": True})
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

    def post_tokenize(self, body: Mapping[str, Any]) -> list[int]:
        """Return the IDs from `/tokenize`. Given messages, vLLM applies its chat template first."""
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
            if self.profile.closes_after_stream and body and body.get("stream"):
                request.headers["Connection"] = "close"
            response = self._client.send(request, stream=True)
            if response.is_success:
                return response
            error_body = read_error_body(response.iter_bytes())
            server_message = self.secrets.mask_message(error_message(error_body))
            server_message = without_proxy_password(server_message, url)
            response.close()
        status = response.status_code
        if response.next_request:
            server_message = f"it has moved to {display_url(response.next_request.url)}"
        why = shorten(server_message, 400) or response.reason_phrase
        message = f"{display_url(url)}: HTTP {status}: {why}"
        masked_body = self.secrets.mask_message(error_body.decode(errors="replace"))
        masked_body = without_proxy_password(masked_body, url)
        message += self._hints(url, status)
        raise RequestRefused(message, response, server_message, masked_body)

    def _hints(self, url: httpx.URL, status: int) -> str:
        """Name the settings that may be why a request got this status."""
        hints = []
        if status == httpx.codes.UNAUTHORIZED:
            hints.append(f"set {' or '.join(self.api.key_variables)}, or pass --header")
        variable = self.address.variable
        has_one_version = self.address.base.path.split("/").count("v1") == 1
        if status == httpx.codes.NOT_FOUND and variable and not has_one_version:
            adds_version = self.api.dialect in ("messages", "ollama")
            should = "must not end in /v1" if adds_version else "usually ends in /v1"
            hints.append(f"as in the official client, {variable} {should}")
        if status not in _STATUSES_OF_THE_API and (proxy := proxy_for(url)):
            hints.append(f"the request went through {proxy.description}: {how_to_bypass(url)}")
        return f" ({'; '.join(hints)})" if hints else ""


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
