"""Puts any driver behind the parser boundary, and turns its exceptions into results."""

import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter

from streamcheck_parsers.boundary import (
    Crash,
    Driver,
    LiveParser,
    ParserContext,
    ParserInstance,
    ParserRun,
    Step,
    Unreplayable,
)
from streamcheck_parsers.tracing import traced_step

_OURS = str(Path(__file__).parent)


class Runner:
    def __init__(self, driver: Driver, on_step: Callable[[int, int], None] | None = None) -> None:
        """`on_step` is told the schedule and the step before each one is parsed."""
        self.driver = driver
        self.on_step = on_step

    def skips_special_tokens(self, context: ParserContext) -> bool:
        return self.driver.skips_special_tokens(context)

    def run(
        self,
        context: ParserContext,
        schedules: Sequence[Sequence[Step]],
        trace: tuple[int, int] | None = None,
    ) -> list[ParserRun]:
        start = self.driver.prepare(context)
        return [
            _Progress(start, self, number).advance(
                steps, trace[1] if trace and trace[0] == number else None
            )
            for number, steps in enumerate(schedules)
        ]

    def follow(self, context: ParserContext) -> LiveParser:
        return _Progress(self.driver.prepare(context), self, 0)


class _Progress:
    """One schedule's way through a parser. A crash ends it, as it would a server's stream."""

    def __init__(self, start: Callable[[], ParserInstance], runner: Runner, number: int) -> None:
        self._start = start
        self._runner = runner
        self._number = number
        self._session: ParserInstance | None = None
        self._taken = 0
        self._crashed = False

    def advance(self, steps: Sequence[Step], trace: int | None = None) -> ParserRun:
        run = ParserRun([])
        on_step = self._runner.on_step
        for step in () if self._crashed else steps:
            if on_step:
                on_step(self._number, self._taken)
            started = perf_counter()
            try:
                session = self._session = self._session or self._start()
                if self._taken == trace:
                    run.deltas.append(traced_step(session, step, self._runner.driver.sources, run))
                else:
                    run.deltas.append(session.step(step))
            except Unreplayable:
                raise
            except (Exception, SystemExit) as error:
                run.crash, self._crashed = crash_of(error, self._taken), True
                break
            run.seconds += perf_counter() - started
            self._taken += 1
            run.finish_reason = session.finish_reason
        return run


def crash_of(error: BaseException, step: int) -> Crash:
    """Describe an exception without the frames of this package that led to the parser."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith(_OURS)]
    summary = f"{type(error).__name__}: {error}".strip().partition("\n")[0].removesuffix(":")
    if theirs:
        summary += f" ({Path(theirs[-1].filename).name}, line {theirs[-1].lineno})"
    lines = [*traceback.format_list(theirs), *traceback.format_exception_only(type(error), error)]
    text = "Traceback (most recent call last):\n" + "".join(lines)
    return Crash(step, type(error).__name__, summary, text)
