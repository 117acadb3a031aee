"""Writes a recording. Each record is flushed at once, so a killed process loses none of them."""

import os
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import msgspec

from streamcheck.errors import StreamcheckError
from streamcheck.model.model_family import ModelFamily
from streamcheck.recording.records import AnyRecord, FamilyRecord, TokenEntry, Tokens, as_bytes
from streamcheck_parsers.boundary import Token

_ENCODER = msgspec.json.Encoder()


def _open_private(path: str, flags: int) -> int:
    """Create the file so that only its owner can read it, since a recording holds the prompt."""
    return os.open(path, flags, 0o600)


class Writer:
    """Appends records to a file, from any thread. An OSError becomes a StreamcheckError."""

    def __init__(self, path: Path, *, overwrite: bool = False, append: bool = False) -> None:
        """The file must be new, unless `overwrite` or `append` is set."""
        self._path = path
        self._lock = threading.Lock()
        mode = "ab" if append else "wb" if overwrite else "xb"
        try:
            self._file = open(path, mode, opener=_open_private)  # noqa: SIM115
        except OSError as error:
            raise self._write_error(error) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            try:
                self._file.close()
            except OSError as error:
                raise self._write_error(error) from error

    def write(self, *records: AnyRecord) -> None:
        lines = _ENCODER.encode_lines(records)
        with self._lock:
            try:
                self._file.write(lines)
                self._file.flush()
            except OSError as error:
                raise self._write_error(error) from error

    def write_tokens(self, source: str, tokens: Iterable[Token]) -> None:
        """Write one `tokens` record for the tokens whose bytes are known, if there are any."""
        entries = [
            TokenEntry(
                id=token.id, added=token.added, special=token.special, **as_bytes(token.data)
            )
            for token in tokens
            if token.data is not None
        ]
        if entries:
            self.write(Tokens(source, entries))

    def write_family(self, model_family: ModelFamily | None) -> None:
        if model_family:
            from streamcheck.families.storing import to_stored

            self.write(FamilyRecord(to_stored(model_family.family), model_family.is_given))

    def _write_error(self, error: OSError) -> StreamcheckError:
        return StreamcheckError(f"cannot write {self._path}: {error.strerror}")
