"""Keeps credentials out of recordings and messages, even when a server echoes them."""

import json
import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from itertools import filterfalse
from typing import Any

import httpx
import msgspec

from streamcheck.model.credentials import MASK, SECRET_NAME, credentials_in

_MAX_FROM_BODY = 200
"""Every read is searched for every secret, so a request must not be able to add thousands."""
_MIN_LENGTH_IN_MESSAGE = 4
_MIN_LENGTH_IN_STREAM = 8
"""A short key such as "EMPTY" may also be a word in the reply, which masking would corrupt."""
_PLACEHOLDER = re.compile(
    r"(sk-)?(anything|whatever|placeholder|required|localhost|lm-?studio|llama[.-]?cpp"
    r"|(no[-_]key|not)[-_](needed|required|used))",
    re.IGNORECASE,
)
"""Longer placeholder keys, which the manuals of servers that check no key suggest."""
_AUTH_SCHEME = re.compile(r"(bearer|basic|token) ", re.IGNORECASE)
_WORD_OR_MARKER = re.compile(r"[A-Za-z][a-z]{,14}|[<\[].*[>\]]")
"""A password in a body may be an ordinary word such as "postgres". It is masked only there."""


class Secrets:
    """The credentials in one request's headers, URL and body, and the means to mask them."""

    def __init__(self, headers: Mapping[str, str], url: httpx.URL, body: Mapping[str, Any]) -> None:
        headers_and_query: Iterable[tuple[str, Any]] = [
            *httpx.Headers(headers).multi_items(),
            *url.params.multi_items(),
        ]
        values = [value for name, value in headers_and_query if SECRET_NAME.search(name)]
        values += filterfalse(_WORD_OR_MARKER.fullmatch, credentials_in(body)[:_MAX_FROM_BODY])
        if url.userinfo:
            basic = b64encode(f"{url.username}:{url.password}".encode()).decode()
            values += [url.password or url.username, basic]
        # A server may echo a key without its "Bearer", or with its quotes and slashes escaped.
        values += [value.partition(" ")[2] for value in values]
        values += [json.dumps(value)[1:-1] for value in values]
        values += [value.replace("/", "\\/") for value in values]
        # The longest go first, as masking a part of a secret would hide the rest from the search.
        # A value with a scheme goes after its key, so that "Bearer [redacted]" stays readable.
        self._values = sorted(set(values), key=lambda v: (bool(_AUTH_SCHEME.match(v)), -len(v)))
        self._stream_values = [
            v.encode()
            for v in self._values
            if len(v) >= _MIN_LENGTH_IN_STREAM and not _PLACEHOLDER.fullmatch(v)
        ]
        self._buffered = b""

    def mask_message(self, text: str) -> str:
        for value in self._values:
            if len(value) >= _MIN_LENGTH_IN_MESSAGE:
                text = text.replace(value, MASK)
        return text

    def mask_bytes(self, data: bytes) -> bytes:
        """Mask a complete body. Unlike `mask_message`, this leaves placeholder keys alone."""
        for value in self._stream_values:
            data = data.replace(value, MASK.encode())
        return data

    def mask_strings(self, value: Any) -> Any:
        """Mask each string in a JSON value. Masking its encoded form could break its syntax."""
        encoded = msgspec.json.encode(value)
        if not any(secret in encoded for secret in self._stream_values):
            return value
        return self._mask_each_string(value)

    def _mask_each_string(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._mask_each_string(k): self._mask_each_string(v) for k, v in value.items()}
        if isinstance(value, list):
            return list(map(self._mask_each_string, value))
        return self.mask_bytes(value.encode()).decode() if isinstance(value, str) else value

    def mask_read(self, data: bytes) -> bytes:
        """Mask the next read of a stream.

        A secret may be split between two reads. So a suffix that could be the start of a secret is
        buffered until the next read, or until `flush`.
        """
        data = self.mask_bytes(self._buffered + data)
        # No secret contains a newline, and nearly every read ends with a newline.
        candidates = () if data.endswith(b"\n") else self._stream_values
        overlaps = (
            length
            for value in candidates
            for length in range(1, min(len(value), len(data) + 1))
            if value[length - 1] == data[-1] and data.endswith(value[:length])
        )
        safe_end = len(data) - max(overlaps, default=0)
        self._buffered = data[safe_end:]
        return data[:safe_end]

    def flush(self) -> bytes:
        """Return the bytes that are still buffered when the stream ends."""
        buffered, self._buffered = self._buffered, b""
        return buffered
