"""Implements `Parser` by forwarding each call to a worker."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from streamcheck.engines.worker import NeedsFullInstall, Worker
from streamcheck_parsers.boundary import (
    Detokenizer,
    ForcedCallForm,
    JoinedSteps,
    LiveParser,
    ParserContext,
    ParserRun,
    Step,
    StepPosition,
)
from streamcheck_parsers.exported import Outcome
from streamcheck_parsers.worker.packing import Batch, pack_batches, unpack_runs


class RemoteParser:
    def __init__(
        self, worker: Callable[[], Worker], open_call: tuple[Any, ...], timeout: float
    ) -> None:
        """`open_call` builds the parser in the worker. It is repeated if the worker is replaced."""
        self._get_worker = worker
        self._open_call = open_call
        self._timeout = timeout
        self._open()

    def __reduce__(self) -> tuple[Any, ...]:
        """Another job opens the parser anew, in a worker of its own."""
        return RemoteParser, (self._get_worker, self._open_call, self._timeout)

    def source_paths(self) -> list[str]:
        return list(self._call("source_paths"))

    def detokenizer(self, context: ParserContext) -> Detokenizer:
        detokenizer: Detokenizer = self._call("detokenizer", context)
        return detokenizer

    def grammar_allows(self, context: ParserContext, token_ids: Sequence[int]) -> bool:
        return bool(self._call("grammar_allows", context, token_ids))

    def run(
        self,
        context: ParserContext,
        step_lists: Sequence[Sequence[Step]],
        trace_at: StepPosition | None = None,
    ) -> list[ParserRun]:
        joined = list(map(JoinedSteps.of, step_lists))
        return self.run_batches(context, [(context.request, joined)], trace_at)

    def run_batches(
        self,
        context: ParserContext,
        batches: Sequence[Batch],
        trace_at: StepPosition | None = None,
        meanwhile: Callable[[], None] | None = None,
    ) -> list[ParserRun]:
        """Do as `run` does for each request in turn, in one round trip to the worker.

        `meanwhile` is called while the worker runs them, and again if the worker is replaced.
        """
        packed = pack_batches(context, batches)
        return unpack_runs(self._call("run", packed, trace_at, meanwhile=meanwhile))

    def run_whole(self, context: ParserContext, reply: Step) -> ParserRun | None:
        run: ParserRun | None = self._call("run_whole", context, reply)
        return run

    def run_exported(self, source: str, path: str) -> dict[str, Outcome]:
        """Run the tests of an exported file where this parser's engine is loaded."""
        return dict(self._call("run_exported", source, path))

    def forced_call_form(self, context: ParserContext) -> ForcedCallForm:
        form: ForcedCallForm = self._call("forced_call_form", context)
        return form

    def start_live(self, context: ParserContext) -> LiveParser:
        number = self._call("start_live", context)
        return _RemoteLiveParser(self._worker, number, self._timeout)

    def _call(
        self, method: str, *arguments: object, meanwhile: Callable[[], None] | None = None
    ) -> Any:
        if not self._worker.alive:
            self._open()
        try:
            return self._worker.call(
                method, self._number, *arguments, timeout=self._timeout, meanwhile=meanwhile
            )
        except NeedsFullInstall:  # The next worker is in the full install.
            return self._call(method, *arguments, meanwhile=meanwhile)

    def _open(self) -> None:
        worker = self._get_worker()
        try:
            self._number, self.description = worker.call(*self._open_call, timeout=self._timeout)
        except NeedsFullInstall:
            self._open()
        else:
            self._worker: Worker = worker


class _RemoteLiveParser(NamedTuple):
    worker: Worker
    number: int
    timeout: float

    def advance(self, steps: Sequence[Step]) -> ParserRun:
        run: ParserRun = self.worker.call("advance", self.number, steps, timeout=self.timeout)
        return run
