"""Tells a recording that a proxy is still working on from one that a proxy has left behind.

Both end in `.part`. A running proxy holds a lock on the file `.proxy-ID.lock` in its folder, and
its recordings are named `NAME.ID.jsonl.part`. The system releases the lock when the proxy dies, so
the answer is right even after `kill -9`, and even if another proxy has taken over the folder.
"""

from pathlib import Path

PART_SUFFIX = ".jsonl.part"
_OTHER_READER_SECONDS = 0.1
"""Another reader takes the lock for a moment too, and must not be mistaken for the proxy."""


def part_path(final_path: Path, proxy_id: str) -> Path:
    return final_path.with_suffix(f".{proxy_id}{PART_SUFFIX}")


def lock_path(folder: Path, proxy_id: str) -> Path:
    return folder / f".proxy-{proxy_id}.lock"


def lock_path_of(part: Path) -> Path:
    return lock_path(part.parent, part.name.removesuffix(PART_SUFFIX).rpartition(".")[2])


def is_held(lock: Path) -> bool:
    from filelock import FileLock, Timeout

    try:
        if lock.exists():
            with FileLock(lock, timeout=_OTHER_READER_SECONDS):
                pass
    except OSError as error:
        return isinstance(error, Timeout)
    return False
