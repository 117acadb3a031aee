"""The folder of recordings, and the names that a recording has in it on its way to being kept."""

import os
import secrets
import threading
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from streamcheck.errors import StreamcheckError
from streamcheck.recording.unfinished import PART_SUFFIX, lock_path, part_path
from streamcheck.sources.files import user_path


class RecordingPaths(NamedTuple):
    part: Path
    """Where the recording is until it has been checked."""
    final: Path


class RecordingFolder:
    """Until `close`, it holds the lock that shows its `.part` files to be in progress."""

    def __init__(self, name: str) -> None:
        self.kept_count = 0
        self._folder = user_path(name)
        self._proxy_id = secrets.token_hex(3)
        self._lock_path = lock_path(self._folder, self._proxy_id)
        self._file_lock = FileLock(self._lock_path, thread_local=False)
        self._numbers = count(1)
        self._renaming = threading.Lock()
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise StreamcheckError(f"cannot make the folder {name}: {error.strerror}") from error
        try:
            self._file_lock.acquire()
        except OSError as error:
            why = error.strerror
            raise StreamcheckError(f"cannot write in the folder {name}: {why}") from error

    def new_paths(self) -> RecordingPaths:
        if not self._lock_path.exists():  # The user has cleared the folder, or removed it.
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file_lock.release()
            self._file_lock.acquire()
        final = self._unused_path()
        return RecordingPaths(part_path(final, self._proxy_id), final)

    def keep(self, paths: RecordingPaths) -> Path:
        """Give a recording its final name, or a new one if another proxy has just used that."""
        with self._renaming:
            final = self._unused_path() if os.path.lexists(paths.final) else paths.final
            paths.part.rename(final)
            self.kept_count += 1
        return final

    def abandon(self, paths: RecordingPaths) -> None:
        """Rename a recording that cannot be finished, so that it is no longer in progress."""
        with suppress(OSError):
            paths.part.rename(paths.final.with_suffix(PART_SUFFIX))

    def close(self) -> None:
        self._file_lock.release()
        with suppress(OSError):
            self._lock_path.unlink()

    def _unused_path(self) -> Path:
        stem = f"{datetime.now():%Y%m%d-%H%M%S}"
        while os.path.lexists(path := self._folder / f"{stem}-{next(self._numbers):04}.jsonl"):
            pass
        return path
