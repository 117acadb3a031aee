"""`capture --tui`: the capture runs on a thread, and the debugger follows its recording."""

import threading
from collections.abc import Callable

from streamcheck.errors import StreamcheckError
from streamcheck.tui.app import Debugger
from streamcheck.tui.background import Busy, InternalError, Notice
from streamcheck.tui.folders import FileGrew

_CLOSING_SECONDS = 5


class LiveCapture:
    def __init__(self, app: Debugger, record: Callable[["LiveCapture"], int]) -> None:
        self.code = 130
        """The capture's exit code. Until the capture ends, it is the code for Ctrl-C."""
        self.failures: list[str] = []
        self._app = app
        self._record = record
        self._thread = threading.Thread(target=self._run, daemon=True)
        app.on_ready_to_watch = self._thread.start

    def file_grew(self, path: str, *, is_complete: bool) -> None:
        background = self._app.background
        background.captured.add(path)
        (background.growing.discard if is_complete else background.growing.add)(path)
        self._app.post_message(FileGrew(path))

    def notify(self, message: str) -> None:
        self._app.post_message(Notice(message))

    def failed(self, message: str) -> None:
        self.failures.append(message)
        self._app.post_message(Notice(message, failed=True))

    def wait(self) -> None:
        """Give a capture that is being stopped time to write the end of its recording."""
        if self._app.background.growing or self.failures:
            self._thread.join(_CLOSING_SECONDS)

    def _run(self) -> None:
        self._app.post_message(Busy("waiting for the stream"))
        try:
            self.code = self._record(self)
        except StreamcheckError as error:
            self.code = 2
            self.failed(str(error))
        except Exception as error:
            self._app.post_message(InternalError(error))
