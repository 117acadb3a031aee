"""Finds a server's endpoints from a URL as people type it."""

import re
from dataclasses import dataclass

import httpx

from streamcheck.capture.apis import Api, api_at
from streamcheck.errors import StreamcheckError

_VERSIONED = re.compile(r"/v\d")
_PUBLIC_NAME = re.compile(r".+\.(?!local$|lan$|internal$|localhost$|svc$)[a-z]{2,}")
_OLLAMA_PORT = 11434


@dataclass(frozen=True)
class Address:
    base: httpx.URL
    """What the OpenAI SDK calls the base URL. It may hold credentials, so show `shown(url)`."""
    endpoint: Api | None = None
    """The API whose endpoint the typed URL ended in."""

    def api(self, path: str) -> httpx.URL:
        """A path that starts with a slash stands beside `/v1`, as the servers' own endpoints do."""
        base = self.base.path.rstrip("/")
        whole = base.removesuffix("/v1") + path if path.startswith("/") else f"{base}/{path}"
        return self.base.copy_with(path=whole)


def shown(url: httpx.URL) -> str:
    return str(url.copy_with(userinfo=b"", query=None, fragment=None))


def parse_url(typed: str, *, ollama: bool = False) -> httpx.URL:
    typed = typed.strip()
    has_scheme = "://" in typed
    try:
        url = httpx.URL(typed if has_scheme else f"http://{typed}")
        valid = url.scheme in ("http", "https") and url.host and 0 < (url.port or 1) < 1 << 16
    except (httpx.InvalidURL, ValueError):
        valid = False
    if not valid:  # The URL may hold a key, so it is not repeated.
        raise StreamcheckError("the URL is not like localhost:8000 or https://example.com/v1")
    names_port = re.search(r":\d+(/|\?|$)", typed)
    if not has_scheme and (
        url.port == 443 or (_PUBLIC_NAME.fullmatch(url.host) and not names_port)
    ):
        url = url.copy_with(scheme="https")
    elif ollama and not has_scheme and not names_port:  # As OLLAMA_HOST is read.
        url = url.copy_with(port=_OLLAMA_PORT)
    return url


def parse_address(typed: str, *, ollama: bool = False) -> Address:
    url = parse_url(typed, ollama=ollama)
    path, endpoint = url.path.rstrip("/"), api_at(url.path)
    if endpoint:
        path = path.removesuffix(f"/{endpoint.path.lstrip('/')}")
    if endpoint.dialect == "ollama" if endpoint else ollama:
        path = path.removesuffix("/api").removesuffix("/v1") + "/v1"
    elif path.endswith("/models"):
        path = path.removesuffix("/models")
    elif not endpoint and not _VERSIONED.search(path):
        path += "/v1"
    return Address(url.copy_with(path=path), endpoint)
