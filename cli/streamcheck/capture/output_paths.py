"""Chooses the recordings' paths before any request is sent, so that a bad `-o` fails early."""

from datetime import datetime
from itertools import count
from pathlib import Path

from streamcheck.errors import StreamcheckError


def path_for_recording(path: Path | None, force: bool) -> Path:
    """Return the file that `-o` names, or else a new name in its folder or the current folder."""
    if path and str(path) == "-":
        raise StreamcheckError("cannot record to standard output: give -o a file name")
    try:
        if path is None or path.is_dir():
            return _unused_path(path or Path(), ".jsonl")
        if not path.parent.is_dir():
            raise StreamcheckError(
                f"cannot write {path}: there is no folder {path.parent}: create it"
            )
        return require_writable(path, force)
    except OSError as error:
        raise StreamcheckError(f"cannot write {path}: {error.strerror}") from error


def paths_for_prompts(folder: Path | None, line_numbers: list[int], force: bool) -> list[Path]:
    """Create the folder, and return a path for each line of `--prompts`, such as `007.jsonl`."""
    try:
        folder = folder or new_folder()
        folder.mkdir(parents=True, exist_ok=True)
        digits = max(len(str(max(line_numbers))), 3)
        return [require_writable(folder / f"{n:0{digits}}.jsonl", force) for n in line_numbers]
    except OSError as error:
        raise StreamcheckError(f"cannot make the folder {folder}: {error.strerror}") from error


def new_folder() -> Path:
    """Return the name of the folder to record in if there is no `-o`."""
    return _unused_path(Path(), "")


def _unused_path(folder: Path, suffix: str) -> Path:
    stem = f"capture-{datetime.now():%Y%m%d-%H%M%S}"
    names = (f"{stem}-{n}{suffix}" if n > 1 else stem + suffix for n in count(1))
    return next(folder / name for name in names if not (folder / name).exists())


def require_writable(path: Path, force: bool) -> Path:
    if path.exists() and not path.is_file():
        raise StreamcheckError(
            f"cannot write {path}: it is not a regular file: give -o another name"
        )
    if path.exists() and not force:
        raise StreamcheckError(f"{path} exists: pass --force to overwrite it")
    return path
