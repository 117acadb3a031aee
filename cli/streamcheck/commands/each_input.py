"""The loop over inputs that `sweep` and `diff` share, and the options that both of them have."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Annotated, Generic, NamedTuple, Protocol, TypeVar

import typer

from streamcheck.commands import options
from streamcheck.errors import StreamcheckError
from streamcheck.jobs.deadline import Deadline
from streamcheck.jobs.spreading import Jobs
from streamcheck.model.inputs import LoadedInput
from streamcheck.sources.files import STDIN
from streamcheck.sweeping.inputs import Inputs
from streamcheck.views.console import Terminal, print_error, progress_bar

_SHARES_OF_GENERATED = 6
"""All the generated replies together get as much of a budget as this many other inputs."""
_MOST_FAILURES = 5
"""A parser that fails on more inputs than this is not given the rest of the generated replies."""
_FURTHER_PER_JOB = 200

Result = TypeVar("Result")
Result_co = TypeVar("Result_co", covariant=True)

Files = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[FILE]...",
        help="Recordings, saved streams, folders of them, sample names, scenarios such as "
        "'scenario:*call*', or - for standard input.",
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


class _Item(NamedTuple):
    name: str
    later_shares: int | None
    """How many shares of the budget come after this input's. None for a generated reply."""


class _Done(NamedTuple, Generic[Result]):
    """What came of one name. A file may have several streams."""

    results: list[Result]
    failures: list[str]


@dataclass(frozen=True)
class _Task(Generic[Result]):
    load: Callable[[str], list[LoadedInput]]
    work: Work[Result]
    deadline: Deadline
    doing: str

    def __call__(self, item: _Item) -> _Done[Result] | None:
        """Return None for a generated reply whose turn comes after the deadline."""
        if item.later_shares is None and self.deadline.has_passed:
            return None
        done: _Done[Result] = _Done([], [])
        inputs: list[LoadedInput] = []
        with _collecting_failure(done.failures):
            inputs = self.load(item.name)[::-1]
        while inputs:
            loaded = inputs.pop()
            with _collecting_failure(done.failures):
                done.results.append(self._work_on(loaded, item, len(inputs)))
        return done

    def _work_on(self, loaded: LoadedInput, item: _Item, later_streams: int) -> Result:
        if item.later_shares is None:
            return self.work(loaded, budget=self.deadline.share(1), progress=lambda *_: None)
        # The streams of one file all go to the same job.
        share = self.deadline.share(item.later_shares + (1 + later_streams) * self.deadline.jobs)
        with progress_bar(f"{self.doing} {loaded.source}{loaded.position}") as progress:
            return self.work(loaded, budget=share, progress=progress)


@contextmanager
def _collecting_failure(failures: list[str]) -> Iterator[None]:
    try:
        yield
    except StreamcheckError as error:
        failures.append(str(error))


def for_each_input(
    inputs: Inputs,
    load: Callable[[str], list[LoadedInput]],
    work: Work[Result],
    budget: float | None,
    doing: str,
    jobs: Jobs | None = None,
) -> Finished[Result]:
    """Do the work on each input. A failure is reported in its turn, and does not end the loop.

    Each file or fixed scenario gets an equal share of what is left of the budget.
    """
    jobs = jobs or Jobs()
    task = _Task(load, work, Deadline.after(budget, jobs.count), doing)
    results: list[Result] = []
    further: list[Result] = []
    failure_count, planned, done_count = 0, len(inputs.generated), 0

    def add(done: _Done[Result], to: list[Result]) -> None:
        nonlocal failure_count
        to += done.results
        failure_count += len(done.failures)
        for failure in done.failures:
            print_error(failure)

    all_shares = len(inputs.names) + _SHARES_OF_GENERATED * bool(planned)
    items = [_Item(name, all_shares - n) for n, name in enumerate(inputs.names, 1)]
    items += [_Item(name, None) for name in inputs.generated]
    with closing(_run(jobs, task, items, () if budget is None else inputs.further)) as outcomes:
        for done in filter(None, islice(outcomes, len(inputs.names))):
            add(done, results)
        if not planned or (failure_count and not results):
            return Finished(results, failure_count, 0, [])
        with progress_bar(f"{doing} generated replies") as progress:
            while failure_count <= _MOST_FAILURES and (reply := next(outcomes, None)):
                add(reply, results if done_count < planned else further)
                done_count += 1
                progress(done_count, max(done_count, planned))
    if (skipped_count := max(planned - done_count, 0)) and task.deadline.has_passed:
        Terminal(stderr=True).paragraph(
            f"the budget ran out before {skipped_count:,} of the {planned:,} generated replies"
        )
    return Finished(results, failure_count, skipped_count, further)


def _run(
    jobs: Jobs, task: _Task[Result], items: Sequence[_Item], further: Iterable[str]
) -> Generator[_Done[Result] | None, None, None]:
    """Yield what comes of the items, and then of the further names, which may have no end."""
    names = iter(further)
    while items:
        yield from jobs.map(task, items)
        items = [_Item(name, None) for name in islice(names, _FURTHER_PER_JOB * jobs.count)]


def refuse_with_pattern(values_by_flag: Mapping[str, object]) -> None:
    """Raise if any of these options, which are for one parser or one model, was given."""
    if flag := options.first_given(values_by_flag):
        raise StreamcheckError(f"{flag} cannot be used with *: name the parsers in its place")


def refuse_stdin(names: Sequence[str]) -> None:
    """A pattern of parsers or a range of releases reads each input several times."""
    if STDIN in names:
        raise StreamcheckError("standard input can be read only once: save it in a FILE")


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
