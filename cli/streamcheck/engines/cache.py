"""The folder in which releases are installed, with one virtual environment for each install."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

from streamcheck.engines.specs import PACKAGES, release_order
from streamcheck.errors import StreamcheckError
from streamcheck.user_cache import cache_folder

Progress = Callable[[str], AbstractContextManager[object]]
"""Is entered around slow work, with a description of it."""

_ENGINE_OF_PACKAGE = {package: engine for engine, package in PACKAGES.items()}
_FOLDER_NAME = re.compile(rf"({'|'.join(_ENGINE_OF_PACKAGE)})-(\d+\.\d[\w.]*)(-small)?")


class Install(NamedTuple):
    """One release in the cache, whether or not it has been installed yet."""

    engine: str
    version: str
    is_small: bool = False
    """It has only what the parsers import. A full install has all that the release depends on."""

    def __str__(self) -> str:
        return f"{PACKAGES[self.engine]} {self.version}"

    @property
    def folder(self) -> Path:
        suffix = "-small" if self.is_small else ""
        return cache_folder() / f"{PACKAGES[self.engine]}-{self.version}{suffix}"

    @property
    def ready_file(self) -> Path:
        """It is written last, so an install that lacks it was interrupted."""
        return self.folder / "ready"

    @property
    def is_ready(self) -> bool:
        return self.ready_file.exists() and bool(python_in(self.folder))

    def size(self) -> int:
        """Return the bytes of its files. Installs share many of them, as hard links."""
        files = (Path(root, name) for root, _, names in os.walk(self.folder) for name in names)
        return sum(file.lstat().st_size for file in files)

    @contextmanager
    def locked(self, progress: Progress) -> Iterator[None]:
        """Keep other processes from installing or removing it, and wait for one that does."""
        from filelock import FileLock, Timeout

        lock = FileLock(f"{self.folder}.lock")
        try:
            try:
                lock.acquire(blocking=False)
            except Timeout:
                with progress(f"waiting for another streamcheck that is installing {self}"):
                    lock.acquire()
            yield
        except OSError as error:
            raise StreamcheckError(
                f"cannot write to {self.folder}: {error.strerror}. Set STREAMCHECK_CACHE to "
                "another folder"
            ) from error
        finally:
            lock.release()

    def remove(self, progress: Progress) -> None:
        with self.locked(progress), progress(f"removing {self.folder}"):
            self.ready_file.unlink(missing_ok=True)
            if self.folder.is_symlink():
                self.folder.unlink()
            elif self.folder.exists():
                shutil.rmtree(self.folder)


def cached_installs() -> list[Install]:
    """Return the installs in the cache, interrupted ones included, by engine and release."""
    environments = (file.parent for file in cache_folder().glob("*/pyvenv.cfg"))
    matches = filter(None, (_FOLDER_NAME.fullmatch(folder.name) for folder in environments))
    installs = (Install(_ENGINE_OF_PACKAGE[each[1]], each[2], bool(each[3])) for each in matches)
    return sorted(installs, key=lambda i: (i.engine, release_order(i.version), not i.is_small))


def python_in(folder: Path) -> str | None:
    # Before Python 3.12, `which` takes only a string on Windows.
    return shutil.which(f"{folder}/bin/python") or shutil.which(f"{folder}/Scripts/python.exe")
