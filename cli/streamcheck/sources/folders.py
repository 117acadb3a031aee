"""Finds the streams in a folder.

Whatever might be a stream and cannot be read is listed too, even a subfolder. Opening it then gives
an error that names it, so that nothing is skipped silently.
"""

import os
import re
import stat
from collections.abc import Container
from functools import cache
from pathlib import Path
from typing import NamedTuple

from streamcheck.errors import StreamcheckError
from streamcheck.recording.unfinished import PART_SUFFIX, is_held, lock_path_of
from streamcheck.sources.files import REQUEST_SUFFIX, TWIN_SUFFIX, read_file_bytes

_STREAM_SUFFIXES = (".sse", ".ndjson", PART_SUFFIX)
_AMBIGUOUS_SUFFIXES = (".jsonl", ".json", ".txt", ".log", ".md")
_ARCHIVE_SUFFIXES = (".har", ".yaml", ".yml")
_BYTES_TO_INSPECT = (1 << 12, 1 << 18)
"""The smaller read is enough for a recording, whose first line shows what it is."""
# Text that shows that a file holds a stream: a recording's `"streamcheck",`, an SSE `data: {`, a
# delta (`"delta": {`, `\"delta\":{` or `delta=ChoiceDelta`), `text_completion`, or Ollama's
# `"done": false`.
_SIGN_OF_STREAM = (
    rb"""["']streamcheck["'],|\bdata: ?\{|\bdelta\\?["']?[:=] ?[{"'A-Z]"""
    rb"""|text_completion|\bdone\\?["']?[:=] ?[fF]alse"""
)
# The same for a non-streamed reply, for printed objects and for the servers' logs. Each needs a
# value after its key, so that a schema, a request or prose that names these things has none.
_SIGN_OF_REPLY = (
    rb"""["'](?:finish|stop|done)_reason\\?["']: ?\\?["']|"object\\?": ?\\?"response\\?"[,}\r\n]"""
    rb"""|\b(?:ChoiceDeltaToolCall|ChatCompletion(?:Message)?|AIMessage(?:Chunk)?|PartStartEvent"""
    rb"""|ModelResponse)\(\w+=['"\d\[N]|Generated response \S+(?: \(streaming \w+\))?: output: """
    rb"""|Parsed message: \{"""
)
_SIGN_OF_MODEL_API = re.compile(rb"/(?:completions|v1/messages|responses|api/(?:chat|generate))\b")
"""The bodies in an archive may be compressed, but its URLs are not."""


class FolderListing(NamedTuple):
    streams: list[str]
    in_progress_count: int = 0
    """How many more recordings a running proxy is still writing or checking."""


def list_streams(name: str) -> FolderListing:
    """List the recordings and saved streams under a folder, or just `name` if it is no folder."""
    if not os.path.isdir(name):  # noqa: PTH112 - pathlib can raise.
        return FolderListing([name])
    listing = scan_folder(name)
    if not (listing.streams or listing.in_progress_count):
        raise StreamcheckError(
            f"{name}: the folder has no recording or saved stream: name the file itself"
        )
    return listing


def scan_folder(name: str, known: Container[str] = ()) -> FolderListing:
    """List the streams under a folder. The files in `known` are neither opened nor listed."""
    found: list[str] = []
    in_progress_count, is_locked = 0, cache(is_held)
    for folder, subfolders, files in os.walk(name, onerror=lambda e: found.append(e.filename)):
        subfolders[:] = [each for each in subfolders if not each.startswith(".")]
        for path in (Path(folder, file) for file in files):
            # A `.part` file that is gone has just been given its final name.
            if path.name.endswith(PART_SUFFIX) and (
                is_locked(lock_path_of(path)) or not os.path.lexists(path)
            ):
                in_progress_count += 1
            elif str(path) not in known and holds_stream(path):
                found.append(str(path))
    return FolderListing(sorted(each for each in found if each not in known), in_progress_count)


def holds_stream(path: Path) -> bool:
    """Whether a file in a folder should be opened as a stream.

    The suffix decides where it can, and an unreadable file or an empty `.jsonl` counts too.
    """
    name = path.name.lower().removesuffix(".gz")
    if name.startswith(".") or name.endswith((REQUEST_SUFFIX, TWIN_SUFFIX)):
        return False
    if not name.endswith((*_STREAM_SUFFIXES, *_AMBIGUOUS_SUFFIXES, *_ARCHIVE_SUFFIXES)):
        return False
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            return False
        if name.endswith(_STREAM_SUFFIXES) or (name.endswith(".jsonl") and not status.st_size):
            return True
        starts = (read_file_bytes(str(path), size) for size in _BYTES_TO_INSPECT)
        if name.endswith(_ARCHIVE_SUFFIXES):
            from streamcheck.sources.archives import find_archive

            return any(find_archive(each) and _SIGN_OF_MODEL_API.search(each) for each in starts)
        signs = (_SIGN_OF_STREAM, _SIGN_OF_REPLY)
        return any(re.search(sign, each) for each in starts for sign in signs)
    except (OSError, StreamcheckError):
        return True


def name_in_folder(file: str, folder: str) -> str:
    """Return a listed file's path within its folder, without the suffixes that give its format."""
    relative = os.path.relpath(file, folder).removesuffix(".gz").removesuffix(".part")
    return str(Path(relative).with_suffix(""))
