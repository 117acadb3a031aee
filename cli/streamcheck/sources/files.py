"""Reads and writes the files that a user names.

A file is read in whichever Unicode encoding the user's editor or shell chose. Every failure is
raised as a StreamcheckError that names the file.
"""

import codecs
import io
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from streamcheck.errors import StreamcheckError
from streamcheck.wire.payloads import enforce_depth_limit

STDIN = "-"
MAX_FILE_BYTES = 1 << 30
LONG_FILE_BYTES = 4 << 20
# A stream saved as NAME.sse may have NAME.request.json and NAME.twin.json beside it.
REQUEST_SUFFIX = ".request.json"
TWIN_SUFFIX = ".twin.json"
_PIPE_READ_BYTES = 1 << 20
_GZIP_START, _ZSTD_START = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"


def user_path(name: str) -> Path:
    """Expand `~`. Unlike `Path.expanduser`, leave `~name` as it is if there is no such user."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


@contextmanager
def errors_naming(name: str) -> Iterator[None]:
    """Put the input's name before the message of any StreamcheckError."""
    try:
        yield
    except StreamcheckError as error:
        raise StreamcheckError(f"{name}: {error}") from error


def _read_error(name: str, error: OSError) -> StreamcheckError:
    return StreamcheckError(f"{name}: {(error.strerror or 'cannot be read').lower()}")


def is_pipe(name: str) -> bool:
    """Say whether this input can be read only once."""
    return name == STDIN or (os.path.lexists(name) and not os.path.isfile(name))  # noqa: PTH113


def read_utf8(name: str) -> bytes:
    """Return a file's bytes as valid UTF-8, with U+FFFD in place of any invalid bytes."""
    return read_file_bytes(name).decode(errors="replace").encode()


def read_file_bytes(name: str, max_bytes: int = MAX_FILE_BYTES + 1) -> bytes:
    """Return up to `max_bytes` of a file, or of standard input if the name is `-`.

    It is decompressed if need be. UTF-16 and UTF-32 are converted to UTF-8, and a byte order mark
    is removed. Invalid UTF-8 is kept as it is, since it may be the very fault that the user is
    looking for. The default for `max_bytes` is one past the limit, so that a pipe which exceeds the
    limit is noticed.
    """
    too_large = StreamcheckError(
        f"{name}: larger than the limit of {MAX_FILE_BYTES >> 30} GiB: split it"
    )
    try:
        if name == STDIN:
            if sys.stdin is None:
                raise StreamcheckError("standard input is closed: name a file")
            data = _read_pipe(sys.stdin.buffer, max_bytes)
        else:
            with user_path(name).open("rb") as file:
                size = os.fstat(file.fileno()).st_size
                if size > MAX_FILE_BYTES:
                    raise too_large
                data = file.read(min(size, max_bytes)) if size else _read_pipe(file, max_bytes)
    except OSError as error:
        raise _read_error(name, error) from error
    if len(data) > MAX_FILE_BYTES:
        raise too_large
    with errors_naming(name):
        data = decompress(data, max_bytes=max_bytes)
    # Amazon's binary events start with a length, whose zeros would be taken for UTF-32.
    encoding = "utf-8" if b":event-type" in data[:64] else json.detect_encoding(data)
    if encoding.startswith("utf-8"):
        return data.removeprefix(codecs.BOM_UTF8)
    return data.decode(encoding, errors="replace").encode()


@contextmanager
def opened_if_long(name: str) -> Iterator[BinaryIO | None]:
    """Open a file that is better read in pieces. Yield None if `read_file_bytes` must read it."""
    path = user_path(name)
    is_file = name != STDIN and os.path.isfile(path)  # noqa: PTH113
    if not (is_file and LONG_FILE_BYTES < path.stat().st_size <= MAX_FILE_BYTES):
        yield None
        return
    try:
        with path.open("rb") as file:
            start = file.peek(4)[:4]
            is_plain_utf8 = start.isascii() and b"\0" not in start  # Nor is it compressed.
            yield file if is_plain_utf8 else None
    except OSError as error:
        raise _read_error(name, error) from error


def decompress(data: bytes, encoding: str = "", max_bytes: int = MAX_FILE_BYTES + 1) -> bytes:
    """Undo gzip and zstd, which show in the data, or Brotli if that is the `encoding`.

    A recorder may have decompressed a body and kept its header, so JSON and SSE stay as they are.
    """
    if data.startswith(_GZIP_START):
        import gzip

        pieces = _pieces_of(gzip.GzipFile(fileobj=io.BytesIO(data)).read1)
    elif data.startswith(_ZSTD_START):
        import zstandard

        pieces = _pieces_of(zstandard.ZstdDecompressor().stream_reader(data).read1)
    elif encoding == "br" and not data.lstrip().startswith((b"{", b"data:", b"event:")):
        import brotli

        process = brotli.Decompressor().process
        pieces = (process(data[at : at + 64]) for at in range(0, len(data), 64))
    else:
        return data
    result = io.BytesIO()
    try:
        for piece in pieces:
            if result.write(piece) and result.tell() >= max_bytes:
                break
    except EOFError:
        pass  # A truncated file is read as far as it goes, as any other is.
    except Exception as error:  # Each of the libraries has its own class for this.
        raise StreamcheckError(f"its compressed data is damaged: {error}") from error
    if result.tell() > MAX_FILE_BYTES:
        raise StreamcheckError(
            f"decompressed, it is larger than {MAX_FILE_BYTES >> 30} GiB: split it"
        )
    return result.getvalue()


def _pieces_of(read: Callable[[int], bytes]) -> Iterator[bytes]:
    return iter(lambda: read(_PIPE_READ_BYTES), b"")


def _read_pipe(pipe: BinaryIO, max_bytes: int) -> bytes:
    """Read in pieces, since `read(max_bytes)` reserves that much memory however little comes."""
    data = io.BytesIO()
    while wanted := min(_PIPE_READ_BYTES, max_bytes - data.tell()):
        if data.write(pipe.read(wanted)) < wanted:
            break
    return data.getvalue()


def write_new(path: Path, text: str, *, force: bool) -> None:
    """Write a text file. An existing file is overwritten only with `force`."""
    try:
        with path.open("w" if force else "x", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)
    except FileExistsError as error:
        raise StreamcheckError(f"{path} exists: pass --force to overwrite it") from error
    except OSError as error:
        raise StreamcheckError(f"cannot write {path}: {error.strerror}") from error


def parse_json(data: bytes, name: str) -> Any:
    """Parse JSON that the user supplied. `name` says in an error where it came from."""
    with errors_naming(name):
        enforce_depth_limit(data)
    try:
        value = json.loads(data)
        # The value will be sent and recorded as strict JSON. This round trip refuses a lone
        # surrogate now, and turns NaN into null.
        return msgspec.json.decode(msgspec.json.encode(value))
    except ValueError as error:
        raise StreamcheckError(f"{name}: not valid JSON: {error}") from error


def read_request(name: str) -> dict[str, Any]:
    body = parse_json(read_utf8(name), name)
    if not isinstance(body, dict):
        raise StreamcheckError(f"{name}: a request must be one JSON object")
    return body


def read_tools(name: str) -> list[Any]:
    """Read a list of tools, a single tool, or the `tools` of a request."""
    tools = parse_json(read_utf8(name), name)
    if isinstance(tools, dict):
        tools = tools.get("tools", [tools])
    if not isinstance(tools, list):
        raise StreamcheckError(f"{name}: tools must be a JSON list")
    with errors_naming(name):
        return [as_tool(tool) for tool in tools]


def as_tool(tool: Any) -> object:
    """Convert a tool of any dialect, or a bare function, to the shape of chat completions."""
    match tool:
        case {"function": {"name": str()}}:
            return {"type": "function", **tool}
        case {"name": str(name), "input_schema": schema}:
            description = {"description": tool["description"]} if "description" in tool else {}
            return {
                "type": "function",
                "function": {"name": name, **description, "parameters": schema},
            }
        case {"name": str()}:
            return {"type": "function", "function": {k: v for k, v in tool.items() if k != "type"}}
    raise StreamcheckError('each tool must be like {"type": "function", "function": {"name": …}}')
