"""Where a client's request goes, and which headers go with it."""

from collections.abc import Iterable
from urllib.parse import unquote_to_bytes

import httpx

from streamcheck.capture.address import parse_address, parse_url
from streamcheck.capture.apis import api_at

RawHeaders = list[tuple[bytes, bytes]]

_HOP_BY_HOP = {
    *(b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"),
    *(b"proxy-authenticate", b"proxy-authorization", b"proxy-connection"),
}
_UNDER_V1 = {b"chat", b"completions", b"embeddings", b"messages", b"models", b"responses"}


class Upstream:
    def __init__(self, typed: str) -> None:
        url = parse_url(typed)
        self.url = parse_address(typed).base if api_at(url.path) else url
        self.prefix = self.url.raw_path.partition(b"?")[0].rstrip(b"/")
        self._root = self.prefix.removesuffix(b"/v1")

    def target(self, path: bytes, query: bytes) -> httpx.URL | None:
        """Return None for what names another server, or could climb out of this one's path."""
        segments = unquote_to_bytes(path).replace(b"\\", b"/").split(b"/")
        if not path.startswith(b"/") or b".." in segments:
            return None
        # The client's base URL may repeat all of the server's path, its /v1 alone, or none of it.
        if not (self._root and (path + b"/").startswith(self._root + b"/")):
            path = (self.prefix if segments[1] in _UNDER_V1 else self._root) + path
        query = b"&".join(filter(None, (query, self.url.query)))
        try:
            return self.url.copy_with(raw_path=path + b"?" + query if query else path)
        except (httpx.InvalidURL, ValueError):
            return None


def end_to_end(headers: Iterable[tuple[bytes, bytes]], *without: bytes) -> RawHeaders:
    """Leave out those about one connection. The others keep their order and their repeats."""
    headers = list(headers)
    left_out = {*_HOP_BY_HOP, *without}
    for name, value in headers:
        if name.lower() == b"connection":
            left_out.update(word.strip() for word in value.lower().split(b","))
        elif name.lower() == b"transfer-encoding":
            left_out.add(b"content-length")
    return [(name, value) for name, value in headers if name.lower() not in left_out]
