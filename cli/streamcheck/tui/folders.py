"""`tui DIR`: a thread waits for new recordings, and for more of the one that is shown."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from textual.message import Message

from streamcheck.errors import StreamcheckError
from streamcheck.recording.unfinished import PART_SUFFIX
from streamcheck.sources.folders import holds_stream, scan_folder
from streamcheck.sources.watching import watch_folders
from streamcheck.tui.background import Notice


@dataclass
class FilesAdded(Message):
    files: list[str]


@dataclass
class FileGrew(Message):
    """A capture has written more of this file."""

    file: str


def files_in(names: Sequence[str]) -> list[str]:
    """Replace each folder with its streams, of which it may have none so far."""
    found = (scan_folder(name).streams if os.path.isdir(name) else [name] for name in names)  # noqa: PTH112
    return list(dict.fromkeys(file for files in found for file in files))


class FolderWatcher:
    """Posts `FilesAdded` and `FileGrew` from `start` until `stop`."""

    def __init__(
        self, folders: Sequence[str], known: Iterable[str], post: Callable[[Message], object]
    ) -> None:
        self._folders, self._known, self._post = folders, set(known), post
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        if self._folders:
            self._thread.start()

    def stop(self) -> None:
        """Python may abort if it exits while a thread is in the watcher's native code."""
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join(timeout=1)

    def _run(self) -> None:
        try:
            changes = watch_folders(self._folders, stop=self._stopped)
            for number, paths in enumerate(changes):
                # The folders are scanned once more, for what arrived before the watching began.
                self._look_at([*self._as_typed(paths), *(() if number else self._folders)])
        except StreamcheckError as error:
            self._post(Notice(str(error), failed=True))

    def _as_typed(self, paths: Iterable[str]) -> Iterator[str]:
        """Name each path as a scan of the folder would, and leave out the hidden ones."""
        for path in map(Path, paths):
            for folder in self._folders:
                if (root := Path(folder).resolve()) in path.parents:
                    inner = path.relative_to(root)
                    if not any(part.startswith(".") for part in inner.parts):
                        yield str(folder / inner)

    def _look_at(self, names: Iterable[str]) -> None:
        new: set[str] = set()
        for name in names:
            if os.path.isdir(name):  # noqa: PTH112 - pathlib can raise.
                new.update(scan_folder(name, self._known).streams)
            elif name in self._known:
                if _has_data(name):
                    self._post(FileGrew(name))
            elif not name.endswith(PART_SUFFIX) and holds_stream(Path(name)):
                new.add(name)
        if files := sorted(filter(_has_data, new)):
            self._known.update(files)
            self._post(FilesAdded(files))


def _has_data(file: str) -> bool:
    try:
        return os.path.getsize(file) > 0  # noqa: PTH202
    except OSError:
        return False
