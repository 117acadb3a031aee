"""Appends records, each with one write, so that a killed process loses nothing it had received."""

import os
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import msgspec

from streamcheck.errors import StreamcheckError
from streamcheck.recording.records import AnyRecord, TokenEntry, Tokens, as_bytes
from streamcheck_parsers.boundary import Token


def _private(path: str, flags: int) -> int:
    """Open a file that only its owner can read: a recording holds the prompt."""
    return os.open(path, flags, 0o600)


class Writer:
    def __init__(self, path: Path, *, overwrite: bool = False) -> None:
        self._path = path
        self._lock = threading.Lock()
        try:
            self._file = open(path, "wb" if overwrite else "xb", opener=_private)  # noqa: SIM115
        except OSError as error:
            raise self._failure(error) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            try:
                self._file.close()
            except OSError as error:
                raise self._failure(error) from error

    def write(self, record: AnyRecord) -> None:
        line = msgspec.json.encode(record) + b"\n"
        with self._lock:
            try:
                self._file.write(line)
                self._file.flush()
            except OSError as error:
                raise self._failure(error) from error

    def write_tokens(self, source: str, tokens: Iterable[Token]) -> None:
        entries = [
            TokenEntry(
                id=token.id, added=token.added, special=token.special, **as_bytes(token.data)
            )
            for token in tokens
            if token.data is not None
        ]
        if entries:
            self.write(Tokens(source, entries))

    def _failure(self, error: OSError) -> StreamcheckError:
        return StreamcheckError(f"cannot write {self._path}: {error.strerror}")
