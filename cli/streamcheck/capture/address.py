"""Finds a server's endpoints from a URL as people type it."""

import re
from dataclasses import dataclass

import httpx

from streamcheck.errors import StreamcheckError

_ENDPOINT = re.compile(r"/(chat/completions|completions|models)$")
_VERSIONED = re.compile(r"/v\d")
_PUBLIC_NAME = re.compile(r".+\.(?!local$|lan$|internal$|localhost$|svc$)[a-z]{2,}")


@dataclass(frozen=True)
class Address:
    base: httpx.URL
    """What the OpenAI SDK calls the base URL. It may hold credentials, so show `shown(url)`."""

    def api(self, path: str) -> httpx.URL:
        return self.base.copy_with(path=f"{self.base.path.rstrip('/')}/{path}")

    def beside_api(self, path: str) -> httpx.URL:
        """vLLM's own endpoints stand beside `/v1`, not under it."""
        return self.base.copy_with(path=f"{self.base.path.rstrip('/').removesuffix('/v1')}/{path}")


def shown(url: httpx.URL) -> str:
    return str(url.copy_with(userinfo=b"", query=None, fragment=None))


def parse_address(typed: str) -> Address:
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
    path, is_endpoint = _ENDPOINT.subn("", url.path.rstrip("/"))
    if not is_endpoint and not _VERSIONED.search(path):
        path += "/v1"
    return Address(url.copy_with(path=path))
