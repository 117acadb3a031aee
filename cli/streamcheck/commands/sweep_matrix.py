"""`sweep` over all of an engine's parsers (`*`), and the table in which several sweeps end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from streamcheck.analysis.session import Session
from streamcheck.ci.parsers import cases_of_matrix
from streamcheck.commands import ci_output, each_input, options
from streamcheck.engines.parser_under_test import ParserUnderTest
from streamcheck.engines.registered import expand_pattern
from streamcheck.engines.specs import is_pattern, parse_engine_name
from streamcheck.errors import StreamcheckError
from streamcheck.jobs.deadline import Deadline
from streamcheck.jobs.spreading import Jobs
from streamcheck.reporting.matrix import matrix_as_html, matrix_as_markdown
from streamcheck.sources.files import write_new
from streamcheck.sources.loading import Loader
from streamcheck.sweeping.inputs import inputs_for
from streamcheck.sweeping.matrix import Outcome, Row
from streamcheck.sweeping.readiness import CannotRun, get_ready
from streamcheck.sweeping.reply_search import ReplySearch
from streamcheck.sweeping.report import SweepReport, to_sweep_reports
from streamcheck.sweeping.search import SweepResult, sweep_input
from streamcheck.views.console import Terminal
from streamcheck.views.json_lines import show_json
from streamcheck.views.matrix import MatrixTable
from streamcheck_parsers.parser_config import known_config

_REPORT_FORMATS = {".md": matrix_as_markdown, ".html": matrix_as_html, ".htm": matrix_as_html}


@dataclass(frozen=True)
class ParserSweep:
    """The sweep of one spec. Like its `Outcome`, it is plain data, so any process can run it."""

    spec: str
    names: Sequence[str]
    loader: Loader
    seed: int
    budget: float | None
    ignored: frozenset[str]
    replay_options: Sequence[str]
    is_from_pattern: bool = True
    """If so, it gets only the inputs in its family's format."""

    def run(self, session: Session) -> Outcome:
        try:
            parser, loader, names, own_options = get_ready(
                session, self.spec, self.loader, self.names, own_format_only=self.is_from_pattern
            )
        except CannotRun as error:
            return Outcome(not_run=str(error))
        replay_options = ["--parser", self.spec, *self.replay_options, *own_options]
        inputs = inputs_for(parser, names, loader.families, self.seed, loader.tokenizer)
        work = partial(
            sweep_input,
            parser=parser,
            families=loader.families,
            seed=self.seed,
            ignored=self.ignored,
            replies=ReplySearch(parser, loader.families, self.seed),
            is_quick=not names,
            is_sampled=self.is_from_pattern and not names,
        )
        # What is left of the budget goes to the next parsers, and not to more random replies.
        finished = each_input.for_each_input(
            inputs._replace(further=()), loader.load_all, work, self.budget, f"{parser.name} on"
        )
        return outcome_of(finished, to_sweep_reports(finished.results, replay_options))


def outcome_of(
    finished: each_input.Finished[SweepResult], reports: Sequence[SweepReport]
) -> Outcome:
    not_run = None if reports else "none of its inputs could be swept"
    return Outcome(reports, not_run, finished.failure_count, finished.skipped_count)


class _PlannedRow(NamedTuple):
    row: Row
    """It has its outcome already if it has no spec."""
    spec: str | None
    is_from_pattern: bool = True


def sweep_matrix(
    session: Session,
    specs: Sequence[str],
    template: ParserSweep,
    output: options.ResultFormat,
    report: Path | None,
    jobs: Jobs,
) -> int:
    """Sweep each spec as `template` says, show the table, and return the exit code."""
    planned = [each for spec in specs for each in _plan(session, spec)]
    planned.sort(key=lambda each: each.row.name)  # One name's releases then come together.
    sweeps = {
        spec: replace(template, spec=spec, is_from_pattern=is_from_pattern)
        for _, spec, is_from_pattern in planned
        if spec
    }
    out, is_text = Terminal(), output is options.ResultFormat.TEXT
    table = _table(out, [each.row for each in planned]) if is_text else None
    run = partial(_run_within, Deadline.after(template.budget, jobs.count), session)
    numbered = [(sweep, len(sweeps) - done) for done, sweep in enumerate(sweeps.values())]
    results, rows = jobs.map(run, numbered), []
    outcomes: dict[str, Outcome] = {}
    for row, spec, _ in planned:
        is_new = spec not in outcomes  # Two names of one pair share their sweep.
        if spec and is_new:
            outcomes[spec] = next(results)
        rows.append(replace(row, outcome=outcomes[spec]) if spec else row)
        if table:
            table.show_row(rows[-1])
        elif output is options.ResultFormat.JSON and (is_new or rows[-1].outcome.not_run):
            _show_as_json(out, rows[-1])
    if table:
        table.show_end(rows)
        _show_next_step(out, rows, planned, has_report=bool(report))
    write_report(report, rows)
    named = (outcomes[spec] for _, spec, is_from_pattern in planned if spec and not is_from_pattern)
    is_whole_run = not (
        any(each.not_run for each in named)
        or all(row.outcome.not_run for row in rows)
        or any(each.failure_count for each in outcomes.values())
    )
    ci_output.show_cases(output, "sweep", cases_of_matrix(rows), is_whole_run=is_whole_run)
    return int(any(each.causes() for each in outcomes.values())) if is_whole_run else 2


def _run_within(deadline: Deadline, session: Session, item: tuple[ParserSweep, int]) -> Outcome:
    """Each sweep gets an equal share of what is left of the budget."""
    sweep, sweeps_left = item
    return replace(sweep, budget=deadline.share(sweeps_left)).run(session)


def _plan(session: Session, spec: str) -> Iterator[_PlannedRow]:
    if not is_pattern(spec):
        [parser] = session.parsers([spec])
        yield _PlannedRow(row_of(parser, Outcome()), spec, is_from_pattern=False)
        return
    found = expand_pattern(spec, session.pool, session.families)
    name = parse_engine_name(found[0].engine)
    version = session.pool.engine_info(name).version
    engine = f"{name.engine}@{version}"
    if name.where.removeprefix("v") not in ("", version):
        engine += f" ({Path(name.where).resolve().name})"
    for each in found:
        config = known_config(each.parsers.spec, session.families) if each.parsers else None
        if not (each.parsers and config and config.family):
            outcome = Outcome(not_run=each.why_no_family)
            yield _PlannedRow(Row(engine, each.name, None, None, outcome), None)
            continue
        partner = next((other for other in each.parsers if other not in (None, each.name)), None)
        row = Row(engine, each.name, partner, config.family.title, Outcome())
        yield _PlannedRow(row, each.spec)


def row_of(parser: ParserUnderTest, outcome: Outcome) -> Row:
    family, engine, name = parser.declared_config.family, "", parser.name
    if parser.engine and ":" in name:
        engine, _, name = name.partition(":")
    return Row(engine, name, None, family.title if family else None, outcome)


def show_table(out: Terminal, rows: Sequence[Row]) -> None:
    table = _table(out, rows)
    for row in rows:
        table.show_row(row)
    table.show_end(rows)


def _table(out: Terminal, rows: Sequence[Row]) -> MatrixTable:
    return MatrixTable(out, [row.engine for row in rows], [row.name for row in rows])


def _show_next_step(
    out: Terminal, rows: Sequence[Row], planned: Sequence[_PlannedRow], *, has_report: bool
) -> None:
    faulty = (plan.spec for row, plan in zip(rows, planned, strict=True) if row.outcome.causes())
    if (spec := next(faulty, None)) and not has_report:
        hint = f"To see the faults, add --report OUT.html, or sweep one pair: -p {spec}"
        out.paragraph(hint, "dim")


def _show_as_json(out: Terminal, row: Row) -> None:
    if row.outcome.not_run:
        parser = f"{row.engine}:{row.name}".removeprefix(":")
        reason = row.outcome.not_run
        show_json(out, {"source": None, "parser": parser, "faults": [], "not_run": reason})
    for report in row.outcome.reports:
        show_json(out, report)


def check_report_path(path: Path, *, force: bool) -> None:
    """Refuse now what would otherwise be refused after minutes of sweeping."""
    if path.suffix.lower() not in _REPORT_FORMATS:
        raise StreamcheckError(f"--report {path}: give a name that ends in .md or .html")
    if not path.parent.is_dir():
        raise StreamcheckError(f"--report {path}: there is no folder {path.parent}: create it")
    options.refuse_overwriting(path, force=force)


def write_report(path: Path | None, rows: Sequence[Row]) -> None:
    if path:
        write_new(path, _REPORT_FORMATS[path.suffix.lower()](rows), force=True)
        Terminal(stderr=True).paragraph(f"wrote {path}")
