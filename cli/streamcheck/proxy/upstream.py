"""Maps a client's request to a URL on the server, and filters the headers that are forwarded."""

from collections.abc import Iterable
from urllib.parse import unquote_to_bytes

import httpx

from streamcheck.capture.address import parse_address, parse_url
from streamcheck.capture.apis import api_for_path

RawHeaders = list[tuple[bytes, bytes]]

_HOP_BY_HOP = {
    *(b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"),
    *(b"proxy-authenticate", b"proxy-authorization", b"proxy-connection"),
}
_UNDER_V1 = {b"chat", b"completions", b"embeddings", b"messages", b"models", b"responses"}
"""The first path segments of the endpoints that are under `/v1`."""


class Upstream:
    """The server that `--url` names."""

    def __init__(self, url_text: str) -> None:
        url = parse_url(url_text)
        self.url = parse_address(url_text).base if api_for_path(url.path) else url
        self.path_prefix = self.url.raw_path.partition(b"?")[0].rstrip(b"/")
        self._prefix_without_v1 = self.path_prefix.removesuffix(b"/v1")

    def target_url(self, path: bytes, query: bytes) -> httpx.URL | None:
        """Return the URL to forward a request to.

        Return None if the path names another server, or could escape from the path of `--url`.
        """
        segments = unquote_to_bytes(path).replace(b"\\", b"/").split(b"/")
        if not path.startswith(b"/") or b".." in segments:
            return None
        # The client's base URL may have all of the server's path, only its /v1, or none of it.
        if not (
            self._prefix_without_v1 and (path + b"/").startswith(self._prefix_without_v1 + b"/")
        ):
            path = (
                self.path_prefix if segments[1] in _UNDER_V1 else self._prefix_without_v1
            ) + path
        query = b"&".join(filter(None, (query, self.url.query)))
        try:
            return self.url.copy_with(raw_path=path + b"?" + query if query else path)
        except (httpx.InvalidURL, ValueError):
            return None


def end_to_end_headers(
    headers: Iterable[tuple[bytes, bytes]], without: Iterable[bytes] = ()
) -> RawHeaders:
    """Remove the hop-by-hop headers, and those in `without`. Order and duplicates are preserved."""
    headers = list(headers)
    removed = {*_HOP_BY_HOP, *without}
    for name, value in headers:
        if name.lower() == b"connection":
            removed.update(word.strip() for word in value.lower().split(b","))
        elif name.lower() == b"transfer-encoding":
            removed.add(b"content-length")
    return [(name, value) for name, value in headers if name.lower() not in removed]
