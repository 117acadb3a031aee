"""Answers pickled calls on standard input, until it closes.

Before each step, the worker writes the step's position to a shared file. That costs almost nothing,
and if the parser hangs or kills the process, streamcheck can still name the step.
"""

import faulthandler
import gc
import mmap
import os
import pickle
import signal
import sys
import threading
import traceback
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, BinaryIO

from streamcheck_parsers.boundary import Unreplayable
from streamcheck_parsers.in_process import describe_crash
from streamcheck_parsers.worker.left_out import install_guard
from streamcheck_parsers.worker.progress import PICKLE_PROTOCOL, PROGRESS
from streamcheck_parsers.worker.service import Service, without_collecting

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
"""Imports and deltas are many small objects with few cycles, so the collector finds little."""


def serve(progress_file: str) -> None:
    # A parser may print or read, so the calls and answers move to private copies of the pipes.
    calls, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable(all_threads=False)
    with open(progress_file, "r+b") as file:  # noqa: PTH123
        progress = mmap.mmap(file.fileno(), PROGRESS.size)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    with without_collecting():
        guard = install_guard()
    service = Service(partial(PROGRESS.pack_into, progress, 0))
    pending: SimpleQueue[tuple[str, tuple[Any, ...]]] = SimpleQueue()
    threading.Thread(target=_listen, args=(calls, pending, service), daemon=True).start()
    answer: tuple[bool, object]
    while True:
        method, arguments = pending.get()
        try:
            answer = True, getattr(service, method)(*arguments)
        except (Exception, SystemExit) as error:
            if isinstance(error, Unreplayable):
                answer = False, str(error)
            else:
                traceback.print_exc()
                answer = False, describe_crash(error).summary
            if guard:
                guard.note_failure(error)
        if needed := guard and guard.needed():
            answer = False, needed
        PROGRESS.pack_into(progress, 0, -1, -1)
        answers.write(pickle.dumps(answer, PICKLE_PROTOCOL))
        answers.flush()


def _listen(calls: BinaryIO, pending: SimpleQueue[Any], service: Service) -> None:
    """Queue the calls. Once streamcheck has closed the pipe or died, kill this process group."""
    with suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            pending.put(pickle.load(calls))
    try:
        service.close()
    finally:
        if sys.platform != "win32":
            os.killpg(0, signal.SIGKILL)
        os._exit(0)
