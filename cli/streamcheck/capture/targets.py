"""Settles where recordings go, before anything is sent."""

from datetime import datetime
from itertools import count
from pathlib import Path

from streamcheck.errors import StreamcheckError


def one_path(path: Path | None, force: bool) -> Path:
    if path and str(path) == "-":
        raise StreamcheckError("a recording needs a file: -o - is not one")
    try:
        if path is None or path.is_dir():
            return _new_name(path or Path(), ".jsonl")
        if not path.parent.is_dir():
            raise StreamcheckError(f"cannot write {path}: there is no folder {path.parent}")
        return _writable(path, force)
    except OSError as error:
        raise StreamcheckError(f"cannot write {path}: {error.strerror}") from error


def many_paths(folder: Path | None, lines: list[int], force: bool) -> list[Path]:
    """Name each recording after its line in the file of prompts."""
    try:
        folder = folder or _new_name(Path(), "")
        folder.mkdir(parents=True, exist_ok=True)
        digits = max(len(str(max(lines))), 3)
        return [_writable(folder / f"{line:0{digits}}.jsonl", force) for line in lines]
    except OSError as error:
        raise StreamcheckError(f"cannot make the folder {folder}: {error.strerror}") from error


def _new_name(folder: Path, suffix: str) -> Path:
    stem = f"capture-{datetime.now():%Y%m%d-%H%M%S}"
    names = (f"{stem}-{n}{suffix}" if n > 1 else stem + suffix for n in count(1))
    return next(folder / name for name in names if not (folder / name).exists())


def _writable(path: Path, force: bool) -> Path:
    if path.exists() and not path.is_file():
        raise StreamcheckError(f"cannot write {path}: it is not a regular file")
    if path.exists() and not force:
        raise StreamcheckError(f"{path} exists: pass --force to overwrite it")
    return path
