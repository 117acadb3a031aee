"""`diff` over all of an engine's parsers (`*`), and over a range of releases (`OLD..NEW`)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from streamcheck.analysis.session import Session
from streamcheck.commands.diff_parsers import ParserDiff
from streamcheck.commands.each_input import refuse_stdin
from streamcheck.engines.registered import expand_pattern
from streamcheck.engines.releases import ReleaseRange, list_releases
from streamcheck.engines.specs import EngineName, is_pattern
from streamcheck.errors import StreamcheckError
from streamcheck.jobs.spreading import Jobs
from streamcheck.model.stream import Stream
from streamcheck.sources.samples import SCENARIO_PREFIX
from streamcheck.sweeping.diff_report import DiffReport
from streamcheck.sweeping.readiness import CannotRun, ReadyParser, get_ready
from streamcheck.views.console import print_error
from streamcheck.views.many_changes import Compared


@dataclass
class ManyDiffs:
    session: Session
    template: ParserDiff
    """Each pair is compared as this says, within an equal share of its budget."""
    jobs: Jobs
    failure_count: int = 0

    def __post_init__(self) -> None:
        refuse_stdin(self.template.names)

    def between_releases(self, wanted: ReleaseRange) -> list[Compared]:
        """Compare each release with the last one before it that could be run."""
        if is_pattern(wanted.spec(wanted.first)):
            raise StreamcheckError(
                "give a range of releases or a pattern of parsers, not both. To compare the two "
                f"ends: -p '{wanted.spec(wanted.first)}' -p '{wanted.spec(wanted.last)}'"
            )
        with self.session.progress(f"listing the releases of {wanted.engine}"):
            versions = list_releases(wanted)
        rows, older = [], None
        for version in versions:
            spec, unused = wanted.spec(version), version
            try:
                ready = self._ready(spec, own_format_only=False)
            except CannotRun as error:
                rows.append(Compared(version, not_run=str(error)))
            else:
                row = Compared(version, as_recorded=self._errors_as_recorded(ready))
                if older:
                    reports = self._compare(wanted.spec(older), spec, ready, len(versions) - 1)
                    row = row._replace(reports=reports)
                rows.append(row)
                older, unused = version, older or ""
            close = partial(self.session.pool.close_engine, EngineName(wanted.engine, unused))
            self.jobs.call_in_others(close)
            close()
        return rows

    def between_engines(self, old: str, new: str) -> list[Compared]:
        """Compare each parser that both engines have, in the pair that the old one has it in."""
        pool, families = self.session.pool, self.session.families
        before, after = (expand_pattern(each, pool, families) for each in (old, new))
        kept, new_engine = {each.name for each in after}, after[0].engine
        rows, by_spec = [], dict[str, Compared]()
        for each in before:
            if each.name not in kept:
                rows.append(Compared(each.name, not_run="it was removed", was_removed=True))
            elif not each.parsers:
                rows.append(Compared(each.name, not_run=each.why_no_family))
            else:
                if each.spec not in by_spec:
                    new_spec = f"{new_engine}:{each.parsers.spec}"
                    by_spec[each.spec] = self._compare_pair(each.spec, new_spec, len(before))
                rows.append(by_spec[each.spec]._replace(name=each.name))
        added = sorted(kept - {each.name for each in before})
        return [*rows, *(Compared(name, not_run="it is new") for name in added)]

    def exit_code(self, rows: Sequence[Compared]) -> int:
        if self.failure_count or not any(row.reports or row.was_removed for row in rows):
            return 2
        return int(any(row.needs_review for row in rows))

    def _compare_pair(self, old: str, new: str, pair_count: int) -> Compared:
        try:
            ready = self._ready(old, own_format_only=True)
        except CannotRun as error:
            return Compared("", not_run=str(error))
        try:
            self._ready(new, own_format_only=True)
        except CannotRun as error:
            return Compared("", not_run=f"it no longer runs: {error}", was_removed=True)
        return Compared("", self._compare(old, new, ready, pair_count), specs=(old, new))

    def _ready(self, spec: str, *, own_format_only: bool) -> ReadyParser:
        loader, names = self.template.loader, self.template.names
        return get_ready(self.session, spec, loader, names, own_format_only=own_format_only)

    def _compare(self, old: str, new: str, ready: ReadyParser, pair_count: int) -> list[DiffReport]:
        template = self.template
        work = replace(
            template,
            specs=[old, new],
            names=ready.names,
            loader=ready.loader,
            budget=template.budget and template.budget / pair_count,
            replay_options=[*template.replay_options, *ready.replay_options],
            is_sampled=is_pattern(template.specs[0]) or not template.names,
        )
        reports, failure_count = work.run(self.session, self.jobs)
        self.failure_count += failure_count
        return reports

    def _errors_as_recorded(self, ready: ReadyParser) -> list[str] | None:
        """Return the rules that find an error in the recordings, under their own schedules."""
        files = [each for each in ready.names if not each.startswith(SCENARIO_PREFIX)]
        inputs = [each for name in files for each in ready.loader.load_all(name)]
        streams = [each for each in inputs if isinstance(each, Stream)]
        replays = [self.session.analyse(each, None, [ready.parser]).replays[0] for each in streams]
        findings = [each for replay in replays for each in replay.result.findings]
        return sorted({f.rule for f in findings if f.severity == "error"}) if streams else None


def print_not_run(rows: Sequence[Compared]) -> None:
    """For the formats that programs read, which have entries only for what was compared."""
    for row in rows:
        if row.not_run:
            print_error(f"{row.name} was not compared: {row.not_run}")
