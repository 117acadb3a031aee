"""Waits for files to change. The system reports each change, so waiting reads no file."""

import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from streamcheck.errors import StreamcheckError

_WAKE_MILLISECONDS = 200
_QUIET_MILLISECONDS = 15
"""A save is taken to be complete once no file has changed for this long."""


def watch_folders(
    folders: Sequence[str | Path], *, recursive: bool = True, stop: threading.Event | None = None
) -> Iterator[set[str]]:
    """Yield the absolute paths that have changed, a few times a second, until `stop` is set.

    The set is empty if nothing has changed. Watching has begun once the first set is yielded.
    """
    import watchfiles

    try:
        for changes in watchfiles.watch(
            *(Path(folder).resolve() for folder in folders),
            watch_filter=None,
            debounce=2 * _WAKE_MILLISECONDS,
            step=_QUIET_MILLISECONDS,
            rust_timeout=_WAKE_MILLISECONDS,
            yield_on_timeout=True,
            stop_event=stop,
            recursive=recursive,
            ignore_permission_denied=True,
        ):
            yield {path for _, path in changes}
    except (OSError, RuntimeError, UnicodeError) as error:
        raise StreamcheckError(f"cannot watch {folders[0]} for changes: {error}") from error


def watch_python_source(sources: Sequence[str], stop: threading.Event) -> Iterator[None]:
    """Yield at once, and then whenever one of these files, or Python in these folders, changes.

    A change that is made while the caller is busy is not missed.
    """
    paths = [Path(source).resolve() for source in sources]
    # An editor saves by replacing the file, so it is the file's folder that must be watched. That
    # folder may be a large one, such as the home folder, so its subfolders are not.
    folders = {
        file.parent for path in paths for file in (*path.rglob("*.py"), path) if file.is_file()
    }

    def is_source(changed: Path) -> bool:
        return changed.suffix == ".py" and any(map(changed.is_relative_to, paths))

    changes = watch_folders(sorted(folders), recursive=False, stop=stop)
    next(changes)
    yield
    for changed in changes:
        if any(is_source(Path(path)) for path in changed):
            yield
