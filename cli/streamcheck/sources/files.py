"""Reads a user's file, in whichever Unicode encoding their editor or shell chose."""

import json
import os
import re
import sys
from pathlib import Path
from typing import Any

import msgspec

from streamcheck.errors import StreamcheckError
from streamcheck.wire.payloads import check_depth

STDIN = "-"
MAX_BYTES = 1 << 30
REQUEST_FILE, TWIN_FILE = SIDE_FILES = ".request.json", ".twin.json"
_MAYBE_STREAMS = (".jsonl", ".json", ".txt", ".log", ".md")
_FIRST_BYTES = 1 << 18
_SIGN_OF_STREAM = re.compile(
    rb"""["']streamcheck["'],|\bdata: ?\{|\bdelta\\?["']?[:=] ?[{"'A-Z]"""
    rb"""|text_completion|\bdone\\?["']?[:=] ?[fF]alse"""
)


def user_path(name: str) -> Path:
    """Expand `~`. Where it names no user, pathlib would raise, and this leaves it as it is."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


def read_utf8(name: str) -> bytes:
    return read_stream(name).decode(errors="replace").encode()


def read_stream(name: str, most: int = MAX_BYTES + 1) -> bytes:
    """Bytes that are not UTF-8 stay as they are, since that may be the fault in question."""
    too_large = StreamcheckError(f"{name}: larger than the limit of {MAX_BYTES >> 30} GiB")
    try:
        if name == STDIN:
            data = sys.stdin.buffer.read(most)
        else:
            with user_path(name).open("rb") as file:
                size = os.fstat(file.fileno()).st_size
                if size > MAX_BYTES:
                    raise too_large
                data = file.read(min(size or most, most))  # A pipe has no size.
    except OSError as error:
        raise StreamcheckError(f"{name}: {(error.strerror or 'cannot be read').lower()}") from error
    if len(data) > MAX_BYTES:
        raise too_large
    encoding = json.detect_encoding(data)
    return data if encoding == "utf-8" else data.decode(encoding, errors="replace").encode()


def streams_in(name: str) -> list[str]:
    """Return the recordings and saved streams in a folder. Any other name stands for itself."""
    if not os.path.isdir(name):  # noqa: PTH112 - never raises
        return [name]
    found = []
    for folder, folders, files in os.walk(name):
        folders[:] = [inner for inner in folders if not inner.startswith(".")]
        found += [str(Path(folder, file)) for file in files if _holds_stream(Path(folder, file))]
    if not found:
        raise StreamcheckError(f"{name}: the folder has no recording or saved stream")
    return sorted(found)


def _holds_stream(path: Path) -> bool:
    """Go by the name where that settles it, so that a damaged stream is reported and not missed."""
    if path.name.startswith(".") or path.name.endswith(SIDE_FILES) or not path.is_file():
        return False
    if path.suffix.lower() not in _MAYBE_STREAMS:
        return path.suffix.lower() in (".sse", ".ndjson")
    try:
        start = read_stream(str(path), _FIRST_BYTES)
    except StreamcheckError:
        return True
    return bool(_SIGN_OF_STREAM.search(start)) or (path.suffix == ".jsonl" and not start)


def write_new(path: Path, text: str, *, force: bool) -> None:
    try:
        with path.open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError as error:
        raise StreamcheckError(f"{path} exists: pass --force to overwrite it") from error
    except OSError as error:
        raise StreamcheckError(f"cannot write {path}: {error.strerror}") from error


def parse_json(data: bytes, name: str) -> Any:
    try:
        check_depth(data)
        value = json.loads(data)
        # It will be sent and recorded, so it must be strict JSON: no lone surrogate, for one.
        return msgspec.json.decode(msgspec.json.encode(value))
    except StreamcheckError as error:
        raise StreamcheckError(f"{name}: {error}") from error
    except ValueError as error:
        raise StreamcheckError(f"{name}: not valid JSON: {error}") from error


def read_request(name: str) -> dict[str, Any]:
    body = parse_json(read_utf8(name), name)
    if not isinstance(body, dict):
        raise StreamcheckError(f"{name}: a request must be one JSON object")
    return body


def read_tools(name: str) -> list[Any]:
    tools = parse_json(read_utf8(name), name)
    if isinstance(tools, dict):
        tools = tools.get("tools", [tools])
    if not isinstance(tools, list):
        raise StreamcheckError(f"{name}: tools must be a JSON list")
    try:
        return [as_tool(tool) for tool in tools]
    except StreamcheckError as error:
        raise StreamcheckError(f"{name}: {error}") from error


def as_tool(tool: Any) -> object:
    """Accept a tool in the shape of any dialect, or just the function inside one."""
    match tool:
        case {"function": {"name": str()}}:
            return {"type": "function", **tool}
        case {"name": str(name), "input_schema": schema}:
            described = {"description": tool["description"]} if "description" in tool else {}
            return {
                "type": "function",
                "function": {"name": name, **described, "parameters": schema},
            }
        case {"name": str()}:
            return {"type": "function", "function": {k: v for k, v in tool.items() if k != "type"}}
    raise StreamcheckError('each tool must be like {"type": "function", "function": {"name": …}}')
