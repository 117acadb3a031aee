"""The work of `diff -p OLD -p NEW`, for one pair of parsers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from streamcheck.analysis.session import Session
from streamcheck.commands import each_input, options
from streamcheck.jobs.spreading import Jobs
from streamcheck.sources.loading import Loader
from streamcheck.sweeping.comparing import diff_input, with_replies_shrunk, without
from streamcheck.sweeping.diff_report import DiffReport, to_diff_report
from streamcheck.sweeping.inputs import in_one_format, inputs_for_both
from streamcheck.views.console import progress_bar


@dataclass(frozen=True)
class ParserDiff:
    """It is plain data, as its reports are, so any process can run it."""

    specs: Sequence[str]
    names: Sequence[str]
    loader: Loader
    seed: int
    budget: float | None
    ignored: frozenset[str]
    replay_options: Sequence[str]
    """The options, other than `-p`, of the `replay` command that is shown with each change."""
    is_sampled: bool = False
    """It is one of many pairs, so it gets fewer schedules."""

    def run(self, session: Session, jobs: Jobs | None = None) -> tuple[list[DiffReport], int]:
        """Return a report for each input, and the number of inputs that failed."""
        loader, families, seed = self.loader, self.loader.families, self.seed
        old, new = in_one_format(session.parsers(self.specs))
        inputs = inputs_for_both(
            old, new, self.names, families, seed, loader.tokenizer, with_slips=not self.is_sampled
        )
        work = partial(
            diff_input,
            old=old,
            new=new,
            families=families,
            seed=seed,
            is_quick=not self.names and self.budget is None,
            is_sampled=self.is_sampled,
        )
        finished = each_input.for_each_input(
            inputs, loader.load_all, work, self.budget, f"comparing {new.name} on", jobs
        )
        results = [without(self.ignored, each) for each in [*finished.results, *finished.further]]
        with progress_bar("shrinking the replies") as progress:
            results = with_replies_shrunk(results, old, new, loader, seed, progress)
        replay_options = [*options.as_arguments({"-p": self.specs}), *self.replay_options]
        return [to_diff_report(each, replay_options) for each in results], finished.failure_count
