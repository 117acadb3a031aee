"""The file that takes a worker's output. It stays small even if a parser prints without end."""

import os
from contextlib import suppress
from pathlib import Path

_KEPT_BYTES = 1 << 20
_END_BYTES = 1 << 16


class WorkerLog:
    """The file must be opened for appending, so that the worker's writes follow a `trim`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def start(self) -> str:
        """Return what was printed first, with a last line that says so if there was more."""
        with self.path.open("rb") as file:
            text = file.read(_KEPT_BYTES).decode(errors="replace")
            more = f"\n(the output after the first {_KEPT_BYTES >> 20} MiB is left out)\n"
            return text + more if file.read(1) else text

    def end(self) -> str:
        """Return what was printed last, which is where a crash is reported."""
        with self.path.open("rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _END_BYTES))
            return file.read(_END_BYTES).decode(errors="replace")

    def trim(self) -> None:
        with suppress(OSError):  # The worker may just have been closed.
            if self.path.stat().st_size > 2 * _KEPT_BYTES:
                os.truncate(self.path, _KEPT_BYTES + 1)
