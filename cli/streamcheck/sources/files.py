"""Reads a user's file, in whichever Unicode encoding their editor or shell chose."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import msgspec

from streamcheck.errors import StreamcheckError

STDIN = "-"
MAX_BYTES = 1 << 30


def user_path(name: str) -> Path:
    """Expand `~`. Where it names no user, pathlib would raise, and this leaves it as it is."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


def read_utf8(name: str, most: int = MAX_BYTES + 1) -> bytes:
    try:
        if name == STDIN:
            data = sys.stdin.buffer.read(most)
        else:
            with user_path(name).open("rb") as file:
                data = file.read(most)
    except OSError as error:
        raise StreamcheckError(f"{name}: {(error.strerror or 'cannot be read').lower()}") from error
    if len(data) > MAX_BYTES:
        raise StreamcheckError(f"{name}: larger than the limit of 1 GiB")
    return data.decode(json.detect_encoding(data), errors="replace").encode()


def streams_in(name: str) -> list[str]:
    """Return the recordings and saved streams in a folder. Any other name stands for itself."""
    if not os.path.isdir(name):  # noqa: PTH112 - never raises
        return [name]
    found = sorted(str(path) for path in Path(name).rglob("*") if path.suffix in (".jsonl", ".sse"))
    if not found:
        raise StreamcheckError(f"{name}: the folder has no .jsonl or .sse file")
    return found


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
        value = json.loads(data)
        # It will be sent and recorded, so it must be strict JSON: no lone surrogate, for one.
        return msgspec.json.decode(msgspec.json.encode(value))
    except (ValueError, RecursionError) as error:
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
    """Accept a chat-completions tool, or just the function inside one."""
    match tool:
        case {"function": {"name": str()}}:
            return {"type": "function", **tool}
        case {"name": str()}:
            return {"type": "function", "function": {k: v for k, v in tool.items() if k != "type"}}
    raise StreamcheckError('each tool must be like {"type": "function", "function": {"name": …}}')
