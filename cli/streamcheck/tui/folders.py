"""`tui DIR`: a thread looks for new recordings, and for more of the one that is shown."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from textual.message import Message

from streamcheck.errors import StreamcheckError
from streamcheck.sources.files import streams_in

_POLL_SECONDS = 0.5


@dataclass
class FilesAdded(Message):
    files: list[str]


@dataclass
class FileGrew(Message):
    """A capture has written more of this file."""

    file: str


def files_in(names: Sequence[str]) -> list[str]:
    files = []
    for name in names:
        with suppress(StreamcheckError, OSError):  # It is empty so far, or changed as it was read.
            files += streams_in(name)
    return list(dict.fromkeys(files))


def watch(
    folders: Sequence[str],
    known: set[str],
    shown: Callable[[], str],
    post: Callable[[Message], object],
    ended: threading.Event,
) -> None:
    sizes: dict[str, int] = {}
    while not ended.wait(_POLL_SECONDS):
        if new := {f: n for f in files_in(folders) if f not in known and (n := _size(f))}:
            known.update(new)
            sizes |= new
            post(FilesAdded(list(new)))
        if (file := shown()) in known and sizes.setdefault(file, size := _size(file)) != size:
            sizes[file] = size
            post(FileGrew(file))


def _size(file: str) -> int:
    try:
        return os.path.getsize(file)  # noqa: PTH202
    except OSError:
        return 0
