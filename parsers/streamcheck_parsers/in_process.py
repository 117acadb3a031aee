"""Runs a driver's parser on steps in this process, and turns its exceptions into results."""

import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter

from streamcheck_parsers.boundary import (
    Crash,
    Detokenizer,
    Driver,
    ForcedCallForm,
    LiveParser,
    ParserContext,
    ParserInstance,
    ParserRun,
    Step,
    StepPosition,
    Unreplayable,
)

BeforeStep = Callable[[int, int], None]
"""Is called before each step, with the index of the step list and the index of the step."""

_THIS_PACKAGE = str(Path(__file__).parent)


class InProcessParser:
    """Implements `Parser` for any driver."""

    def __init__(self, driver: Driver, before_step: BeforeStep | None = None) -> None:
        self.driver = driver
        self.before_step = before_step

    def detokenizer(self, context: ParserContext) -> Detokenizer:
        return self.driver.detokenizer(context)

    def grammar_allows(self, context: ParserContext, token_ids: Sequence[int]) -> bool:
        return self.driver.grammar_allows(context, token_ids)

    def run(
        self,
        context: ParserContext,
        step_lists: Sequence[Sequence[Step]],
        trace_at: StepPosition | None = None,
        first_index: int = 0,
    ) -> list[ParserRun]:
        """`first_index` is the number by which the first step list is known in a larger call."""
        new_instance = self.driver.prepare(context)
        runs = []
        for index, steps in enumerate(step_lists, first_index):
            to_trace = trace_at if trace_at and trace_at.step_list == index else None
            runs.append(_StepFeeder(self, new_instance, index).advance(steps, to_trace))
        return runs

    def run_whole(self, context: ParserContext, reply: Step) -> ParserRun | None:
        new_instance = self.driver.prepare_whole(context)
        return _StepFeeder(self, new_instance, 0).advance([reply]) if new_instance else None

    def forced_call_form(self, context: ParserContext) -> ForcedCallForm:
        return self.driver.forced_call_form(context)

    def start_live(self, context: ParserContext) -> LiveParser:
        return _StepFeeder(self, self.driver.prepare(context), list_index=0)


class _StepFeeder:
    """Feeds one step list to one parser instance. A crash ends it, as it ends a server's stream."""

    def __init__(
        self, parser: InProcessParser, new_instance: Callable[[], ParserInstance], list_index: int
    ) -> None:
        self._parser = parser
        self._new_instance = new_instance
        self._list_index = list_index
        self._instance: ParserInstance | None = None
        self._step_index = 0
        self._crashed = False

    def advance(self, steps: Sequence[Step], to_trace: StepPosition | None = None) -> ParserRun:
        run = ParserRun(deltas=[])
        if self._crashed:
            return run
        before_step, source_paths = self._parser.before_step, self._parser.driver.source_paths
        for step in steps:
            if before_step:
                before_step(self._list_index, self._step_index)
            started = perf_counter()
            try:
                # The instance is built here, so that a failing constructor is a crash in step 0.
                instance = self._instance = self._instance or self._new_instance()
                if to_trace and self._step_index == to_trace.step:
                    from streamcheck_parsers.tracing import traced_step

                    delta = traced_step(instance, step, source_paths, run, to_trace.with_changes)
                    run.deltas.append(delta)
                else:
                    run.deltas.append(instance.step(step))
            except Unreplayable:
                raise
            except (Exception, SystemExit) as error:
                run.crash, self._crashed = describe_crash(error, self._step_index), True
                break
            run.seconds += perf_counter() - started
            self._step_index += 1
            run.finish_reason = instance.finish_reason
            run.reports_error = getattr(instance, "reports_error", False)
        return run


def describe_crash(error: BaseException, step: int = 0) -> Crash:
    """Describe an exception, leaving out the frames of this package that led to the parser."""
    all_frames = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in all_frames if not frame.filename.startswith(_THIS_PACKAGE)]
    summary = f"{type(error).__name__}: {error}".strip().partition("\n")[0].removesuffix(":")
    if frames:
        summary += f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})"
    lines = [*traceback.format_list(frames), *traceback.format_exception_only(type(error), error)]
    text = "Traceback (most recent call last):\n" + "".join(lines)
    return Crash(step, type(error).__name__, summary, text)
