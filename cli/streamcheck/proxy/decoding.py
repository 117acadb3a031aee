"""Undoes the compression of a body as it arrives, and reads a request as leniently as a server."""

import json
import re
import zlib
from collections.abc import Callable
from itertools import chain
from typing import Any

import brotli
import httpx
import msgspec
import zstandard

from streamcheck.errors import StreamcheckError
from streamcheck.wire.payloads import MAX_DEPTH, nested_too_deeply_error

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_GZIP_OR_ZLIB_HEADER = zlib.MAX_WBITS | 32
_Decompress = Callable[[bytes], bytes]


class Decompressor:
    """httpx's decoders cannot be given one read at a time, and they reject truncated zstd."""

    def __init__(self, headers: httpx.Headers) -> None:
        names = headers.get_list("content-encoding", split_commas=True)
        self._stages = [
            (name, _DECOMPRESSORS[name]())
            for name in map(str.lower, reversed(names))
            if name in _DECOMPRESSORS
        ]

    def feed(self, data: bytes) -> bytes:
        for name, decompress in self._stages:
            try:
                data = decompress(data) if data else data
            except (zlib.error, brotli.error, zstandard.ZstdError) as error:
                raise StreamcheckError(f"its body is not valid {name}") from error
        return data


def _deflate() -> _Decompress:
    """Some servers leave out the zlib header that `deflate` should have."""
    stream = None

    def decompress(data: bytes) -> bytes:
        nonlocal stream
        has_header = data[0] & 0x0F == zlib.DEFLATED
        stream = stream or zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
        return stream.decompress(data)

    return decompress


_DECOMPRESSORS: dict[str, Callable[[], _Decompress]] = {
    "gzip": lambda: zlib.decompressobj(_GZIP_OR_ZLIB_HEADER).decompress,
    "deflate": _deflate,
    "br": lambda: brotli.Decompressor().process,
    "zstd": lambda: zstandard.ZstdDecompressor().decompressobj(read_across_frames=True).decompress,
}


def decode_request(data: bytes) -> dict[str, Any]:
    """Return a request's body as strict JSON, or raise StreamcheckError.

    Servers accept more than strict JSON, and clients send it: a tool's output that was truncated in
    the middle of an emoji, for example. Such text becomes U+FFFD, and NaN becomes null.
    """
    try:
        try:
            body = msgspec.json.decode(data, type=dict[str, Any])
        except ValueError:
            value = json.loads(data.decode(json.detect_encoding(data), errors="replace"))
            text = _LONE_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False))
            body = msgspec.json.decode(msgspec.json.encode(json.loads(text)), type=dict[str, Any])
    except ValueError as error:
        raise StreamcheckError("it is not a JSON object") from error
    except RecursionError as error:
        raise nested_too_deeply_error() from error
    if _is_too_deep(body):  # The reader would refuse the whole recording.
        raise nested_too_deeply_error()
    return body


def _is_too_deep(body: dict[str, Any]) -> bool:
    """A request is mostly long strings, so this is much quicker than counting its brackets."""
    level: list[Any] = [body]
    for _ in range(MAX_DEPTH):
        children = (each.values() if isinstance(each, dict) else each for each in level)
        level = [each for each in chain.from_iterable(children) if isinstance(each, dict | list)]
    return bool(level)
