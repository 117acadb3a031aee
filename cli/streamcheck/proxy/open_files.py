"""The limit on open files. Each stream needs two sockets, and macOS allows 256 by default."""

import errno
import sys
from contextlib import suppress

TOO_MANY_OPEN_FILES = "the proxy has too many open files: start it with a higher ulimit -n"
_WANTED_LIMIT = 10240
"""The highest value that every release of macOS accepts."""


def raise_open_file_limit() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _WANTED_LIMIT:
            wanted = _WANTED_LIMIT if hard == resource.RLIM_INFINITY else min(_WANTED_LIMIT, hard)
            with suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def is_out_of_files(error: BaseException | None) -> bool:
    """Say whether that limit caused this error, which libraries may have wrapped several times."""
    if error is None:
        return False
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_out_of_files, error.exceptions))
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        return True
    return is_out_of_files(error.__cause__ or error.__context__)
