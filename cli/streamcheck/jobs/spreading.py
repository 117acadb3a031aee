"""`Jobs`, which runs a task on each item of a list and yields the results in order."""

import os
import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Self, TypeVar

from streamcheck.jobs.pickling import Inherited

if TYPE_CHECKING:
    from streamcheck.jobs.forked import Answer, ForkedJobs

_WAIT_SECONDS = 0.02
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Jobs:
    """Use it as a context manager, so that its processes are ended. One job needs no process."""

    def __init__(
        self,
        count: int = 1,
        inherited: Sequence[object] = (),
        clean_up: Callable[[], None] = lambda: None,
        check_cancelled: Callable[[], None] = lambda: None,
    ) -> None:
        """Fork `count - 1` processes. The caller must have no threads and no workers yet.

        Tasks, items and results are pickled, except for the `inherited` objects in them. Each
        forked job calls `clean_up` before it ends. `check_cancelled` may raise, to end a `map`.
        """
        self.count = count if hasattr(os, "fork") else 1
        self._inherited = Inherited(inherited)
        self._check_cancelled = check_cancelled
        self._forked: ForkedJobs | None = None
        if self.count > 1:
            from streamcheck.jobs import forked

            self._forked = forked.ForkedJobs(self.count - 1, self._inherited, clean_up)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the forked jobs. Any further work is done in this process."""
        if self._forked:
            self._forked.close()
        self._forked, self.count = None, 1

    def call_in_others(self, function: Callable[[], object]) -> None:
        """Have each forked job call this, without waiting for it."""
        if self._forked:
            self._forked.call(function)

    def map(
        self, task: Callable[[_Item], _Result], items: Sequence[_Item]
    ) -> Generator[_Result, None, None]:
        """Yield `task(item)` for each item. Close the generator to cancel the rest."""
        forked = self._forked if len(items) > 1 else None
        if not forked:
            yield from map(task, items)
            return
        own: dict[int, _Result | Exception] = {}
        answers: dict[int, Answer] = {}
        forked.start_round(task, items)
        try:
            for wanted, item in enumerate(items):
                while self._forked and not (wanted in own or wanted in answers):
                    self._check_cancelled()
                    if (index := forked.take_index(len(items))) is not None:
                        own[index] = _result_or_error(task, items[index])
                    self._receive(forked, answers, _WAIT_SECONDS if index is None else 0)
                if wanted in own:
                    if isinstance(result := own.pop(wanted), Exception):
                        raise result
                    yield result
                elif (answer := answers.pop(wanted, None)) and answer.result:
                    with suppress(OSError):
                        sys.stderr.write(answer.messages)
                    yield self._inherited.loads(answer.result)
                else:
                    yield task(item)
        finally:
            forked.end_round()

    def _receive(self, forked: "ForkedJobs", answers: "dict[int, Answer]", timeout: float) -> None:
        try:
            answers.update((each.item_index, each) for each in forked.answers(timeout))
        except EOFError:  # The usual cause is a lack of memory, so the others are ended too.
            self.close()


def _result_or_error(task: Callable[[_Item], _Result], item: _Item) -> _Result | Exception:
    """An error is raised only in its item's turn, after the results that come before it."""
    try:
        return task(item)
    except Exception as error:
        return error
