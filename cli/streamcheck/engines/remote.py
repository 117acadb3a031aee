"""A parser in a worker, behind the same boundary as one in this process."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from streamcheck.engines.worker import Worker
from streamcheck_parsers.boundary import LiveParser, ParserContext, ParserRun, Step


class RemoteParser:
    def __init__(
        self, worker: Callable[[], Worker], opening: tuple[Any, ...], patience: float
    ) -> None:
        """`opening` is the call that builds it, made again if its worker had to be replaced."""
        self._get_worker = worker
        self._opening = opening
        self._patience = patience
        self._worker = worker()
        self._number, self.description = self._worker.call(*opening, patience=patience)

    def sources(self) -> list[str]:
        return list(self._call("sources"))

    def skips_special_tokens(self, context: ParserContext) -> bool:
        return bool(self._call("skips_special_tokens", context))

    def run(
        self,
        context: ParserContext,
        schedules: Sequence[Sequence[Step]],
        trace: tuple[int, int] | None = None,
    ) -> list[ParserRun]:
        return list(self._call("run", context, schedules, trace))

    def follow(self, context: ParserContext) -> LiveParser:
        number = self._call("follow", context)
        return _RemoteLive(self._worker, number, self._patience)

    def _call(self, method: str, *arguments: object) -> Any:
        if not self._worker.alive:
            worker = self._get_worker()
            self._number, _ = worker.call(*self._opening, patience=self._patience)
            self._worker = worker
        return self._worker.call(method, self._number, *arguments, patience=self._patience)


class _RemoteLive(NamedTuple):
    worker: Worker
    number: int
    patience: float

    def advance(self, steps: Sequence[Step]) -> ParserRun:
        run: ParserRun = self.worker.call("advance", self.number, steps, patience=self.patience)
        return run
