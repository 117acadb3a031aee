"""The loop over inputs that `sweep` and `diff` share, and the options that both of them have."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Protocol, TypeVar

import typer

from streamcheck.commands import options
from streamcheck.errors import StreamcheckError
from streamcheck.model.inputs import LoadedInput
from streamcheck.sources.scenarios import is_generated
from streamcheck.views.console import print_error, progress_bar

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
    int, typer.Option(metavar="N", help="The seed for the random replies and step sizes.")
]
Budget = Annotated[
    float | None,
    typer.Option(
        metavar="SECONDS",
        min=0,
        help="Stop after this many seconds. With no FILE, use them all on more random replies.",
    ),
]
Ignore = Annotated[
    list[str] | None, typer.Option(metavar="RULE", help="Ignore this rule's faults. Repeatable.")
]


class Work(Protocol[Result_co]):
    def __call__(
        self, loaded: LoadedInput, *, budget: float | None, progress: Callable[[int, int], None]
    ) -> Result_co: ...


def for_each_input(
    names: Sequence[str],
    load: Callable[[str], list[LoadedInput]],
    work: Work[Result],
    budget: float | None,
    doing: str,
) -> tuple[list[Result], int]:
    """Return the results, and the number of inputs that failed. A failure is reported at once.

    Each input gets a share of what is left of the budget.
    """
    results, failure_count, started = [], 0, time.monotonic()
    # A file's name is replaced by its streams when its turn comes.
    waiting: list[str | LoadedInput] = [*reversed(names)]
    while waiting:
        loaded = waiting.pop()
        try:
            if isinstance(loaded, str):
                waiting += reversed(load(loaded))
                continue
            left = None if budget is None else budget - (time.monotonic() - started)
            share = None if left is None else left * _share(loaded, waiting)
            with progress_bar(f"{doing} {loaded.source}{loaded.position}") as progress:
                results.append(work(loaded, budget=share, progress=progress))
        except StreamcheckError as error:
            print_error(str(error))
            failure_count += 1
    return results, failure_count


def _share(loaded: LoadedInput, waiting: Sequence[str | LoadedInput]) -> float:
    """The shares are equal, except that a generated reply needs only a small one."""
    names = [each if isinstance(each, str) else each.source for each in (loaded, *waiting)]
    weights = [1 / 20 if is_generated(name) else 1 for name in names]
    return weights[0] / sum(weights)


def spend_budget(
    names: Iterator[str],
    load: Callable[[str], list[LoadedInput]],
    work: Work[Result],
    deadline: float,
) -> tuple[list[Result], int]:
    """Like `for_each_input`, for endless names. It stops at the deadline, or at a failure."""
    results: list[Result] = []
    started = time.monotonic()
    with progress_bar("trying more random replies") as progress:
        while (now := time.monotonic()) < deadline and (name := next(names, None)):
            progress(round(now - started), round(deadline - started) or 1)
            try:
                [loaded] = load(name)
                results.append(work(loaded, budget=None, progress=lambda done, planned: None))
            except StreamcheckError as error:
                print_error(str(error))
                return results, 1
    return results, 0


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
