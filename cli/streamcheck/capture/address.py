"""Turns the URL that a user typed, which may lack a scheme or `/v1`, into a server's endpoints."""

import re
from dataclasses import dataclass

import httpx

from streamcheck.capture.apis import Api, api_for_path
from streamcheck.errors import StreamcheckError

_VERSION_SEGMENT = re.compile(r"/v\d")
_PUBLIC_HOSTNAME = re.compile(r".+\.(?!local$|lan$|internal$|localhost$|svc$)[a-z]{2,}")
_OLLAMA_PORT = 11434


@dataclass(frozen=True)
class Address:
    base: httpx.URL
    """What the OpenAI SDK calls the base URL. It may hold credentials: see `display_url`."""
    endpoint_api: Api | None = None
    """The API of the endpoint, if the typed URL ended in one, such as `/chat/completions`."""

    def url_for(self, path: str) -> httpx.URL:
        """Return the URL of an endpoint.

        A relative path, such as `models`, goes under the base URL. A path with a leading slash,
        such as `/tokenize`, replaces the base URL's `/v1`: servers keep their own endpoints there.
        """
        base = self.base.path.rstrip("/")
        full_path = base.removesuffix("/v1") + path if path.startswith("/") else f"{base}/{path}"
        return self.base.copy_with(path=full_path)


def display_url(url: httpx.URL) -> str:
    """Return the URL without the parts that may hold a credential, for messages and recordings."""
    return str(url.copy_with(userinfo=b"", query=None, fragment=None))


def parse_url(text: str, *, ollama: bool = False) -> httpx.URL:
    """Parse a URL whose scheme may be missing.

    The default scheme is http, or https for port 443 and for a public hostname with no port.
    """
    text = text.strip()
    has_scheme = "://" in text
    try:
        url = httpx.URL(text if has_scheme else f"http://{text}")
        valid = url.scheme in ("http", "https") and url.host and 0 < (url.port or 1) < 1 << 16
    except (httpx.InvalidURL, ValueError):
        valid = False
    if not valid:  # The URL may hold a key, so the message does not quote it.
        raise StreamcheckError(
            "the URL is not valid: it should look like localhost:8000 or https://example.com/v1"
        )
    has_port = re.search(r":\d+(/|\?|$)", text)
    if not has_scheme and (
        url.port == 443 or (_PUBLIC_HOSTNAME.fullmatch(url.host) and not has_port)
    ):
        url = url.copy_with(scheme="https")
    elif ollama and not has_scheme and not has_port:  # Ollama reads OLLAMA_HOST in the same way.
        url = url.copy_with(port=_OLLAMA_PORT)
    return url


def parse_address(text: str, *, ollama: bool = False) -> Address:
    """Find the base URL, whether `text` names only a host, a base URL or a full endpoint."""
    url = parse_url(text, ollama=ollama)
    path, endpoint_api = url.path.rstrip("/"), api_for_path(url.path)
    if endpoint_api:
        path = path.removesuffix(f"/{endpoint_api.path.lstrip('/')}")
    is_ollama = endpoint_api.dialect == "ollama" if endpoint_api else ollama
    if is_ollama:
        path = path.removesuffix("/api").removesuffix("/v1") + "/v1"
    elif path.endswith("/models"):
        path = path.removesuffix("/models")
    elif not endpoint_api and not _VERSION_SEGMENT.search(path):
        path += "/v1"
    return Address(url.copy_with(path=path), endpoint_api)
