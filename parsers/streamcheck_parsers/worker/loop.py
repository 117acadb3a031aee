"""Answers pickled calls on standard input, until it closes.

Before each step the worker writes where it is into a shared file. That costs almost nothing, and
tells the other side which step hung or died when no answer can come.
"""

import faulthandler
import mmap
import os
import pickle
import signal
import sys
import threading
import traceback
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, BinaryIO

from streamcheck_parsers.boundary import Unreplayable
from streamcheck_parsers.running import crash_of
from streamcheck_parsers.worker.progress import PICKLE_PROTOCOL, PROGRESS
from streamcheck_parsers.worker.service import Service


def serve(progress_file: str) -> None:
    # Whatever a parser prints or reads must not touch the conversation.
    calls, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable(all_threads=False)
    with open(progress_file, "r+b") as file:  # noqa: PTH123
        progress = mmap.mmap(file.fileno(), PROGRESS.size)
    service = Service(lambda schedule, step: PROGRESS.pack_into(progress, 0, schedule, step))
    pending: SimpleQueue[tuple[str, tuple[Any, ...]]] = SimpleQueue()
    threading.Thread(target=_listen, args=(calls, pending, service), daemon=True).start()
    while True:
        method, arguments = pending.get()
        try:
            answer = True, getattr(service, method)(*arguments)
        except Unreplayable as error:
            answer = False, str(error)
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            answer = False, crash_of(error, 0).summary
        PROGRESS.pack_into(progress, 0, -1, -1)
        answers.write(pickle.dumps(answer, PICKLE_PROTOCOL))
        answers.flush()


def _listen(calls: BinaryIO, pending: SimpleQueue[Any], service: Service) -> None:
    """When streamcheck has gone, however it went, take every process of ours along."""
    with suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            pending.put(pickle.load(calls))
    try:
        service.close()
    finally:
        if sys.platform != "win32":
            os.killpg(0, signal.SIGKILL)
        os._exit(0)
