"""Keeps credentials out of recordings and messages, also when a server repeats them."""

import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from typing import Any

import httpx

from streamcheck.model.credentials import MASK, credentials_in

_SECRET_NAME = re.compile(r"auth|key$|token$|secret|passw|cookie|credential|signature|^sig$", re.I)
_SHORTEST_IN_MESSAGE = 4
_SHORTEST_IN_STREAM = 8
"""A placeholder key such as "EMPTY" is also a word, and masking it would falsify the stream."""
_PLACEHOLDER = re.compile(
    r"(sk-)?(anything|whatever|placeholder|required|localhost|lm-?studio|llama[.-]?cpp"
    r"|(no[-_]key|not)[-_](needed|required|used))",
    re.IGNORECASE,
)
"""The longer words that local servers' manuals give for a key that they do not check."""


class Secrets:
    def __init__(self, headers: Mapping[str, str], url: httpx.URL, body: Mapping[str, Any]) -> None:
        named: Iterable[tuple[str, Any]] = [
            *httpx.Headers(headers).multi_items(),
            *url.params.multi_items(),
        ]
        values = [value for name, value in named if _SECRET_NAME.search(name)]
        values += credentials_in(body)
        if url.userinfo:
            basic = b64encode(f"{url.username}:{url.password}".encode()).decode()
            values += [url.password or url.username, basic]
        values += [value.partition(" ")[2] for value in values]  # What follows "Bearer".
        values += [value.replace("/", "\\/") for value in values]  # As some write it in JSON.
        self._values = sorted(set(values), key=len)
        self._in_stream = [
            v.encode()
            for v in self._values
            if len(v) >= _SHORTEST_IN_STREAM and not _PLACEHOLDER.fullmatch(v)
        ]
        self._held = b""

    def mask_message(self, text: str) -> str:
        for value in self._values:
            if len(value) >= _SHORTEST_IN_MESSAGE:
                text = text.replace(value, MASK)
        return text

    def mask(self, data: bytes) -> bytes:
        for value in self._in_stream:
            data = data.replace(value, MASK.encode())
        return data

    def mask_more(self, data: bytes) -> bytes:
        """Mask the next bytes of a stream, holding back an end that may start a secret."""
        data = self.mask(self._held + data)
        # No secret spans lines, and a read nearly always ends with one.
        partial = () if data.endswith(b"\n") else self._in_stream
        starts = (n for v in partial for n in range(1, len(v)) if data.endswith(v[:n]))
        cut = len(data) - max(starts, default=0)
        self._held = data[cut:]
        return data[:cut]

    def rest(self) -> bytes:
        held, self._held = self._held, b""
        return held
