"""What the proxy does on a signal.

Ctrl-C comes from a person, who can wait for the last checks or press it again. SIGTERM and SIGHUP
come from a program that will not wait, so after them the proxy is gone within five seconds.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

_SECONDS_UNTIL_CHECKS_ARE_SKIPPED = 3.2
_SECONDS_UNTIL_EXIT = 1.2
"""The time to rename the skipped recordings and print. Output that nobody reads could take more."""


def stop_on_signals(stop_serving: Callable[[], None], skip_the_rest: Callable[[], None]) -> None:
    """Handle the signals from now on. Both functions are called on another thread."""
    # A handler may interrupt code that holds any lock, and `SimpleQueue.put` is safe even then.
    received: SimpleQueue[int] = SimpleQueue()

    def follow_signals() -> None:
        first = received.get()
        stop_serving()
        with suppress(Empty):
            received.get(
                timeout=None if first == signal.SIGINT else _SECONDS_UNTIL_CHECKS_ARE_SKIPPED
            )
        threading.Thread(target=skip_the_rest, daemon=True).start()
        time.sleep(_SECONDS_UNTIL_EXIT)
        os._exit(0)

    threading.Thread(target=follow_signals, daemon=True).start()
    numbers = [signal.SIGINT, signal.SIGTERM]
    if sys.platform == "win32":
        numbers.append(signal.SIGBREAK)
    elif signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # `nohup` ignores it.
        numbers.append(signal.SIGHUP)
    for number in numbers:
        signal.signal(number, lambda number, _: received.put(number))
