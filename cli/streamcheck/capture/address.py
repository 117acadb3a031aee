"""Turns a server's address into the URLs of its endpoints.

A URL that the user typed is completed: it may lack a scheme or `/v1`. One from an environment
variable is read as that API's official client reads it, so that the request goes where the user's
own program sends it.
"""

import re
from dataclasses import dataclass

import httpx

from streamcheck.capture.apis import Api, api_for_path
from streamcheck.errors import StreamcheckError

_VERSION_SEGMENT = re.compile(r"/v\d")
_PUBLIC_HOSTNAME = re.compile(r".+\.(?!local$|lan$|internal$|localhost$|svc$)[a-z]{2,}")
_AUTHORITY_AND_PATH = re.compile(r"([^/?#]*)([^?#]*)")
_OLLAMA_PORT = 11434


@dataclass(frozen=True)
class Address:
    base: httpx.URL
    """What the OpenAI SDK calls the base URL. It may hold credentials: see `display_url`."""
    endpoint_api: Api | None = None
    """The API of the endpoint, if the typed URL ended in one, such as `/chat/completions`."""
    variable: str | None = None
    """The environment variable that it came from, if it did."""

    def url_for(self, path: str) -> httpx.URL:
        """Return the URL of an endpoint.

        A relative path, such as `models`, goes under the base URL. A path with a leading slash,
        such as `/tokenize`, replaces the base URL's `/v1`: servers keep their own endpoints there.
        """
        base = _encoded_path(self.base)
        full_path = base.removesuffix("/v1") + path if path.startswith("/") else f"{base}/{path}"
        return self.base.copy_with(path=full_path)


def _encoded_path(url: httpx.URL) -> str:
    """Return the path without a final slash. `url.path` would turn a `%2F` into a slash."""
    return url.raw_path.partition(b"?")[0].decode().rstrip("/")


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
    elif ollama and not has_scheme and not has_port:
        url = url.copy_with(port=_OLLAMA_PORT)
    return url


def parse_address(text: str, *, ollama: bool = False) -> Address:
    """Find the base URL, whether `text` names only a host, a base URL or a full endpoint."""
    url = parse_url(text, ollama=ollama)
    path, endpoint_api = _encoded_path(url), api_for_path(url.path)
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


def address_from_variable(text: str, api: Api) -> Address:
    """Read the value of an API's URL variable as its official Python client does.

    OpenAI's client adds only the endpoint. Anthropic's always adds `/v1` before it, and Ollama's
    `/api`. The first two fail on a value with no scheme, so that is read as if it had been typed.
    """
    try:
        if api.dialect == "ollama":
            url = _ollama_host(text.strip())
        elif "://" in text:
            url = parse_url(text)
        else:
            return parse_address(text)
    except StreamcheckError as error:
        raise StreamcheckError(f"{api.url_variable}: {error}") from None
    version = "/v1" if api.dialect in ("messages", "ollama") else ""
    return Address(url.copy_with(path=_encoded_path(url) + version), variable=api.url_variable)


def _ollama_host(text: str) -> httpx.URL:
    """With no scheme it is http on Ollama's own port, and with no host it is this machine."""
    scheme, _, rest = text.partition("://") if "://" in text else ("", "", text)
    authority, path = _AUTHORITY_AND_PATH.findall(rest)[0]
    host = authority.rpartition("@")[2].removesuffix(":")
    if host[:1] in ("", ":"):
        host = f"127.0.0.1{host}"
    if not scheme and not re.search(r":\d+$", host):
        host = f"{host}:{_OLLAMA_PORT}"
    return parse_url(f"{scheme or 'http'}://{host}/{path.strip('/')}")
