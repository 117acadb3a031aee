"""The entry point. It runs the command line, and turns every failure into an exit code.

Python's own answer to an uncaught exception is a traceback and exit code 1, which CI would read as
a finding. This module imports almost nothing, so that it also covers the time of the other imports.
"""

import errno
import io
import os
import signal
import sys

from streamcheck.errors import EXIT_BUG, StreamcheckError
from streamcheck.memory import collect_less_often, skip_teardown

_EXIT_FAILED = 2
_EXIT_INTERRUPTED = 130
_SECONDS_TO_CLEAN_UP = 3
_SIGNS_OF_NO_MEMORY = ("can't start new thread", "failed to map segment", "cannot allocate memory")
"""A thread or an extension module that gets no memory says so only in its error's text."""


def main() -> None:
    set_exit_code = skip_teardown()
    handles_ctrl_c = signal.getsignal(signal.SIGINT) is signal.default_int_handler

    def on_command_start() -> None:
        if handles_ctrl_c:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if sys.platform != "win32":
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) is signal.SIG_DFL:  # `nohup` ignores SIGHUP.
                    signal.signal(number, _clean_up_and_exit)

    try:
        # Imports can swallow a KeyboardInterrupt, or turn it into another error. Until a command
        # starts, and after it has ended, there is nothing to clean up, so Ctrl-C simply exits.
        if handles_ctrl_c:
            signal.signal(signal.SIGINT, _exit_interrupted)
        try:
            _prepare_output()
            collect_less_often()
            from streamcheck.commands import run

            code = run(on_command_start)
            sys.stdout.flush()
        finally:
            if handles_ctrl_c:
                signal.signal(signal.SIGINT, _exit_interrupted)
    except (Exception, KeyboardInterrupt) as error:
        code = _report(error)
    _drop_unwritable_output()
    set_exit_code(code)
    sys.exit(code)


def _exit_interrupted(*_: object) -> None:
    try:
        os.write(2, b"streamcheck: interrupted\n")
    finally:
        os._exit(_EXIT_INTERRUPTED)


def _clean_up_and_exit(number: int, _: object) -> None:
    """Unwind the stack, which ends the subprocesses and removes the temporary files."""
    if sys.platform != "win32":
        signal.alarm(_SECONDS_TO_CLEAN_UP)  # SIGALRM kills this process if that takes too long.
    sys.exit(128 + number)


def _prepare_output() -> None:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # It was closed, as with `>&-`.
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8"))  # noqa: PTH123, SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")


def _drop_unwritable_output() -> None:
    """Otherwise Python tries to flush it again at exit, and changes the exit code to 120."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _report(error: BaseException) -> int:
    """Say what went wrong, if standard error can be written, and return the exit code."""
    error_text, code = _describe(error)
    try:
        if code == EXIT_BUG:
            _print_traceback(error)
        if not (error_text.isascii() and error_text.isprintable()):
            from streamcheck.model.wording import visible

            error_text = visible(error_text)
        print(f"streamcheck: {error_text}", file=sys.stderr)
    except (OSError, MemoryError):
        pass
    return code


def _describe(error: BaseException) -> tuple[str, int]:
    if isinstance(error, StreamcheckError):
        return str(error), _EXIT_FAILED
    if isinstance(error, KeyboardInterrupt) or isinstance(error.__cause__, KeyboardInterrupt):
        return "interrupted", _EXIT_INTERRUPTED
    if isinstance(error, MemoryError) or any(s in str(error).lower() for s in _SIGNS_OF_NO_MEMORY):
        return "out of memory", _EXIT_FAILED
    if isinstance(error, UnicodeEncodeError) and "surrogates" in error.reason:
        return "a file name or an argument is not valid UTF-8", _EXIT_FAILED
    if isinstance(error, OSError):
        why = (error.strerror or str(error)).lower()
        if error.filename is not None:
            return f"{error.filename}: {why}", _EXIT_FAILED
        is_write = error.errno in (errno.ENOSPC, errno.EFBIG, errno.EPIPE)
        return f"cannot write the output: {why}" if is_write else why, _EXIT_FAILED
    return "this is a bug in streamcheck: please report it, with the lines above", EXIT_BUG


def _print_traceback(error: BaseException) -> None:
    import traceback

    from streamcheck.model.wording import visible

    for line in "".join(traceback.format_exception(error)).splitlines():
        print(visible(line), file=sys.stderr)


if __name__ == "__main__":
    main()
