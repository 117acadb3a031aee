"""`capture --tui`: the capture runs on a thread, and the debugger follows its recording."""

import threading
from collections.abc import Callable

from streamcheck.errors import StreamcheckError
from streamcheck.tui.app import Debugger
from streamcheck.tui.background import Broke, Busy, Told
from streamcheck.tui.folders import Grew

_CLOSING_SECONDS = 5


class Watch:
    def __init__(self, app: Debugger, record: Callable[["Watch"], int]) -> None:
        self.code = 130
        """The capture's exit code, which is that of an interrupt until it has ended."""
        self.failures: list[str] = []
        self._app = app
        self._record = record
        self._thread = threading.Thread(target=self._run, daemon=True)
        app.on_ready_to_watch = self._thread.start

    def grew(self, path: str, *, whole: bool) -> None:
        background = self._app.background
        background.captured.add(path)
        (background.growing.discard if whole else background.growing.add)(path)
        self._app.post_message(Grew(path))

    def tell(self, message: str) -> None:
        self._app.post_message(Told(message))

    def failed(self, message: str) -> None:
        self.failures.append(message)
        self._app.post_message(Told(message, failed=True))

    def wait(self) -> None:
        """Give a capture that was told to stop the time to record that."""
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
            self._app.post_message(Broke(error))
