"""The loop over inputs that `sweep` and `diff` share, and the options that both of them have."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Annotated, Generic, NamedTuple, Protocol, TypeVar

import typer

from streamcheck.commands import options
from streamcheck.errors import StreamcheckError
from streamcheck.model.inputs import LoadedInput
from streamcheck.sweeping.inputs import Inputs
from streamcheck.views.console import Terminal, print_error, progress_bar

_SHARES_OF_GENERATED = 6
"""All the generated replies together get as much of a budget as this many other inputs."""
_MOST_FAILURES = 5
"""A parser that fails on more inputs than this is not given the rest of the generated replies."""

Result = TypeVar("Result")
Result_co = TypeVar("Result_co", covariant=True)

Files = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[FILE]...",
        help="Recordings, saved streams, folders of them, sample names, or scenarios such as "
        "'scenario:*call*'.",
    ),
]
Seed = Annotated[
    int, typer.Option(metavar="N", help="The seed for the random schedules and the random replies.")
]
Budget = Annotated[
    float | None,
    typer.Option(
        metavar="SECONDS",
        min=0,
        help="Stop after this many seconds. With no FILE, spend any time that is left on more "
        "random replies.",
    ),
]


class Work(Protocol[Result_co]):
    def __call__(
        self, loaded: LoadedInput, *, budget: float | None, progress: Callable[[int, int], None]
    ) -> Result_co: ...


class Finished(NamedTuple, Generic[Result]):
    results: list[Result]
    failure_count: int
    skipped_count: int
    """How many generated replies were not tried, as the budget had run out."""
    further: list[Result]
    """The results for the random replies on which the rest of the budget was spent."""


def for_each_input(
    inputs: Inputs,
    load: Callable[[str], list[LoadedInput]],
    work: Work[Result],
    budget: float | None,
    doing: str,
) -> Finished[Result]:
    """Do the work on each input. A failure is reported at once, and does not end the loop.

    Each file or fixed scenario gets an equal share of what is left of the budget.
    """
    results: list[Result] = []
    further: list[Result] = []
    failure_count, started = 0, time.monotonic()

    def left(shares: int = 1) -> float | None:
        return None if budget is None else max(budget - (time.monotonic() - started), 0) / shares

    @contextmanager
    def reporting_failure() -> Iterator[None]:
        nonlocal failure_count
        try:
            yield
        except StreamcheckError as error:
            print_error(str(error))
            failure_count += 1

    # A file's name is replaced by its streams when its turn comes.
    waiting: list[str | LoadedInput] = [*reversed(inputs.names)]
    while waiting:
        loaded = waiting.pop()
        with reporting_failure():
            if isinstance(loaded, str):
                waiting += reversed(load(loaded))
                continue
            share = left(len(waiting) + 1 + _SHARES_OF_GENERATED * bool(inputs.generated))
            with progress_bar(f"{doing} {loaded.source}{loaded.position}") as progress:
                results.append(work(loaded, budget=share, progress=progress))
    if not inputs.generated or (failure_count and not results):
        return Finished(results, failure_count, 0, [])
    planned, done = len(inputs.generated), 0
    names = chain(inputs.generated, () if budget is None else inputs.further)
    with progress_bar(f"{doing} generated replies") as progress:
        for name in names:
            if left() == 0 or failure_count > _MOST_FAILURES:
                break
            with reporting_failure():
                result = work(load(name)[0], budget=left(), progress=lambda *_: None)
                (results if done < planned else further).append(result)
            done += 1
            progress(done, max(done, planned))
    if (skipped_count := max(planned - done, 0)) and left() == 0:
        Terminal(stderr=True).paragraph(
            f"the budget ran out before {skipped_count:,} of the {planned:,} generated replies"
        )
    return Finished(results, failure_count, skipped_count, further)


def replay_options(
    plugins: Sequence[str] | None,
    request: str | None,
    tokenizer: str | None,
    family: str | None,
    raw: bool,
) -> list[str]:
    """Return the options, other than `--parser`, with which `replay` opens the same inputs."""
    arguments = options.as_arguments(
        {
            "--plugin": [each for each in plugins or () if each],
            "--request": [request] if request else [],
            "--tokenizer": [tokenizer] if tokenizer else [],
            "--family": [family] if family else [],
        }
    )
    return [*arguments, "--raw"] if raw else arguments
