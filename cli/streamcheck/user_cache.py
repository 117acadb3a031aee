"""The user's cache folder, and the small results that are kept in it between commands."""

import os
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

_Value = TypeVar("_Value")


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("STREAMCHECK_CACHE") or user_cache_path("streamcheck")).absolute()


def describe_files(paths: Iterable[Path]) -> str:
    """Return a text that changes whenever one of these files is written, added or removed."""
    stats = ((path, path.stat()) for path in sorted(paths) if path.is_file())
    return ascii([(path.name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in stats])


class CacheEntry(Generic[_Value]):
    """One file. It only saves time, so one that cannot be read or written is no error."""

    def __init__(self, folder: str, subject: str, value_type: type[_Value]) -> None:
        """`subject` is what the value is about. Each subject has only its newest value."""
        self._subject, self._type = ascii(subject), value_type
        self._path = cache_folder() / folder / f"{zlib.crc32(self._subject.encode()):08x}"

    def read(self, inputs: str, max_age: float = float("inf")) -> _Value | None:
        """Return the value, if it was made from the same inputs at most `max_age` seconds ago."""
        with suppress(OSError, ValueError):
            stamp, value = msgspec.msgpack.decode(
                self._path.read_bytes(), type=tuple[str, msgspec.Raw]
            )
            is_fresh = time.time() - self._path.stat().st_mtime < max_age
            if stamp == self._subject + inputs and is_fresh:
                return msgspec.msgpack.decode(value, type=self._type)
        return None

    def write(self, inputs: str, value: _Value) -> None:
        # Another command may be reading the file, so it is replaced in one step.
        new = self._path.with_suffix(f".{os.getpid()}")
        with suppress(OSError, ValueError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            try:
                new.write_bytes(msgspec.msgpack.encode((self._subject + inputs, value)))
                new.replace(self._path)
            finally:
                new.unlink(missing_ok=True)
