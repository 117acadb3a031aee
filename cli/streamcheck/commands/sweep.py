"""The `sweep` command: tests a parser under many schedules, once or after each edit."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Annotated

import typer

from streamcheck.analysis.session import Session
from streamcheck.ci.cases import Case
from streamcheck.ci.parsers import case_of_sweep
from streamcheck.commands import ci_output, each_input, options, sweep_matrix
from streamcheck.commands.watching import Watch
from streamcheck.engines.parser_under_test import STEP_SECONDS, ParserUnderTest
from streamcheck.engines.registered import check_pattern
from streamcheck.engines.remote import RemoteParser
from streamcheck.engines.specs import is_pattern
from streamcheck.errors import StreamcheckError
from streamcheck.jobs.spreading import Jobs
from streamcheck.jobs.starting import jobs_for_parsers
from streamcheck.model.wording import count
from streamcheck.rules import find_rules
from streamcheck.sources.files import STDIN, write_new
from streamcheck.sources.loading import Loader
from streamcheck.sweeping.baseline import apply_baseline, read_baseline, write_baseline
from streamcheck.sweeping.causes import rarity
from streamcheck.sweeping.export import export_tests, harness_for
from streamcheck.sweeping.inputs import inputs_for, list_files
from streamcheck.sweeping.rechecking import KnownCause, known_causes
from streamcheck.sweeping.reply_search import ReplySearch
from streamcheck.sweeping.report import SweepReport, to_sweep_reports
from streamcheck.sweeping.search import SweepResult, sweep_input
from streamcheck.views.console import Terminal, working
from streamcheck.views.json_lines import show_json
from streamcheck.views.sweeps import show_sweeps


def sweep(
    parser: Annotated[
        list[str],
        typer.Option(
            "--parser",
            "-p",
            metavar="SPEC",
            help="The parser to test, such as vllm:qwen3+hermes or my_parser.py:MyParser. "
            "'vllm:*' stands for all of an engine's parsers. Repeatable.",
        ),
    ],
    files: each_input.Files = None,
    seed: each_input.Seed = 0,
    budget: each_input.Budget = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="RULE", help="Ignore this rule's faults. Repeatable."),
    ] = None,
    export: Annotated[
        Path | None,
        typer.Option(metavar="TEST.py", help="Write a pytest file with a test for each fault."),
    ] = None,
    baseline: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Fail only on faults that FILE does not list, or that have got worse. If FILE "
            "does not exist, save this run's faults in it.",
        ),
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(
            metavar="OUT.md|OUT.html",
            help="Write the table of parsers against triggers. In the HTML, each cell opens its "
            "examples.",
        ),
    ] = None,
    force: options.Force = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Sweep again whenever the parser's source changes.")
    ] = False,
    job_count: options.JobCount = None,
    plugin: options.Plugins = None,
    step_timeout: options.StepTimeout = STEP_SECONDS,
    raw: options.Raw = False,
    stream: options.StreamNumber = None,
    request: options.SavedRequest = None,
    tokenizer: options.Tokenizer = None,
    family: options.FamilySource = None,
    output: options.ResultFormatOption = options.ResultFormat.TEXT,
) -> None:
    """Find the replies, step sizes and stop strings that break a parser.

    The parser is run on the same tokens under hundreds of schedules, and each fault is shown with
    the simplest schedule that causes it. With no FILE, the built-in scenarios are used.

    Your own class needs one method, step(self, text, token_ids, finished). It returns a
    chat-completions delta: a dict with any of reasoning, content and tool_calls.

    Example: streamcheck sweep -p vllm@0.35.0:qwen3+hermes --export test_parser.py
    """
    options.refuse_overwriting(export, force=force)
    if baseline and os.path.lexists(baseline):
        read_baseline(baseline)  # A broken file is refused now, and not after the sweep.
    if watch and output is options.ResultFormat.JUNIT:
        raise StreamcheckError("--format junit is one document for one run: leave out --watch")
    specs = list(dict.fromkeys(parser))
    if len(specs) > 1 and (export or baseline):
        raise StreamcheckError("--export and --baseline are for one parser: give --parser once")
    names, ignored = list_files(files or ()), find_rules(ignore or ())
    if report:
        sweep_matrix.check_report_path(report, force=force)
    for spec in filter(is_pattern, specs):
        check_pattern(spec)
    if has_pattern := any(map(is_pattern, specs)):
        for_one_parser = {"--export": export, "--baseline": baseline, "--watch": watch}
        each_input.refuse_with_pattern(for_one_parser | {"--family": family})
        each_input.refuse_stdin(names)
    replay_options = each_input.replay_options(plugin, request, tokenizer, family, raw)
    families = options.build_families(family, tokenizer)
    with (
        Session(plugin or (), step_timeout, working, families) as session,
        ExitStack() as stack,
    ):
        loader = options.build_loader(
            session.families, files, request, tokenizer, raw, () if has_pattern else specs, stream
        )
        jobs = stack.enter_context(jobs_for_parsers(job_count, session, specs, names))
        if has_pattern:
            each_sweep = sweep_matrix.ParserSweep(
                "", names, loader, seed, budget, ignored, replay_options
            )
            raise typer.Exit(
                sweep_matrix.sweep_matrix(session, specs, each_sweep, output, report, jobs)
            )
        command = _SweepCommand(
            specs=specs,
            names=names,
            loader=loader,
            seed=seed,
            budget=budget,
            ignored=ignored,
            export=export,
            baseline=baseline,
            report=report,
            replay_options=replay_options,
            output=output,
            jobs=jobs,
        )
        parsers = session.parsers(specs)
        for each in parsers:
            if export and each.origin and not harness_for(each):
                raise StreamcheckError(
                    f"--export cannot write Python tests for {each.name}: use --baseline instead"
                )
            if role := each.untested_role:
                Terminal(stderr=True).paragraph(
                    f"{each.name} sends no {role}, so it is not expected to. To expect that, give "
                    f'the class setup = "{families.fallback.name}".'
                )
        if not watch:
            raise typer.Exit(command.run(parsers))
        runners = [each.runner for each in parsers if isinstance(each.runner, RemoteParser)]
        if not runners:
            raise StreamcheckError(
                "--watch needs an engine's parser or your own, not a built-in one"
            )
        sources = [path for each in runners for path in each.source_paths()]
        Watch(session, jobs, specs, ignored, command.run, command.known).run(sources)


@dataclass(frozen=True)
class _SweepCommand:
    """A sweep's options, kept together so that `--watch` can run the same sweep again."""

    specs: list[str]
    names: list[str]
    """The inputs. If there are none, the built-in scenarios are swept."""
    loader: Loader
    seed: int
    budget: float | None
    ignored: frozenset[str]
    export: Path | None
    baseline: Path | None
    report: Path | None
    replay_options: list[str]
    """The options, other than `--parser`, of the `replay` command that is shown with each fault."""
    output: options.ResultFormat
    jobs: Jobs
    known: dict[str, list[KnownCause]] = field(default_factory=dict)
    """The causes that the last sweep found, by spec."""

    def run(self, parsers: Sequence[ParserUnderTest]) -> int:
        """Sweep every input with each parser, show the results, and return the exit code."""
        families, tokenizer = self.loader.families, self.loader.tokenizer
        inputs = [inputs_for(each, self.names, families, self.seed, tokenizer) for each in parsers]
        load = cache(self.loader.load_all) if STDIN in self.names else self.loader.load_all
        budget = None if self.budget is None else self.budget / len(self.specs)
        exit_codes: list[int] = []
        cases: list[Case] = []
        rows = []
        for spec, parser, own_inputs in zip(self.specs, parsers, inputs, strict=True):
            if exit_codes and self.output is options.ResultFormat.TEXT:
                Terminal().line()
            work = partial(
                sweep_input,
                parser=parser,
                families=families,
                seed=self.seed,
                ignored=self.ignored,
                replies=ReplySearch(parser, families, self.seed),
                is_quick=not (self.names or self.baseline) and self.budget is None,
            )
            finished = each_input.for_each_input(
                own_inputs, load, work, budget, "sweeping", self.jobs
            )
            results = [*finished.results, *finished.further]
            reports = to_sweep_reports(results, ["--parser", spec, *self.replay_options])
            self.known[spec] = known_causes(results, reports)
            exit_codes.append(self._finish(parser, finished, reports, cases))
            rows.append(sweep_matrix.row_of(parser, sweep_matrix.outcome_of(finished, reports)))
        if len(rows) > 1 and self.output is options.ResultFormat.TEXT:
            Terminal().line()
            sweep_matrix.show_table(Terminal(), rows)
        sweep_matrix.write_report(self.report, rows)
        ci_output.show_cases(self.output, "sweep", cases, is_whole_run=2 not in exit_codes)
        return max(exit_codes)

    def _finish(
        self,
        parser: ParserUnderTest,
        finished: each_input.Finished[SweepResult],
        reports: Sequence[SweepReport],
        cases: list[Case],
    ) -> int:
        """Show one parser's results, extend `cases`, write its files, and return its exit code."""
        out, results = Terminal(), [*finished.results, *finished.further]
        if self.baseline and not os.path.lexists(self.baseline):
            self._save_baseline(self.baseline, finished)
        if self.baseline and os.path.lexists(self.baseline):
            reports = apply_baseline(self.baseline, results, reports, self.seed, self.ignored)
        if self.output is options.ResultFormat.JSON:
            for report in reports:
                show_json(out, report)
        elif reports and self.output is options.ResultFormat.TEXT:
            show_sweeps(out, reports)
        cases += map(case_of_sweep, reports)
        if self.export:
            _export(self.export, parser, results)
        if finished.failure_count:
            return 2
        has_new_fault = any(not fault.known for report in reports for fault in report.faults)
        can_export = harness_for(parser) and len(self.specs) == 1 and not self.export
        if has_new_fault and can_export and self.output is options.ResultFormat.TEXT:
            out.line()
            out.paragraph("To write these faults as tests, add --export test_parser.py", "dim")
        return 1 if has_new_fault else 0

    def _save_baseline(self, path: Path, finished: each_input.Finished[SweepResult]) -> None:
        stderr, results = Terminal(stderr=True), finished.results
        is_cut_short = any(each.schedules_run < each.schedules_planned for each in results)
        if is_cut_short or finished.failure_count or finished.skipped_count:
            stderr.paragraph(
                f"{path} was not written: a baseline needs a whole sweep, "
                "but an input failed or the budget ran out"
            )
            return
        saved = write_baseline(path, [*results, *finished.further], self.seed)
        stderr.paragraph(f"saved {count(len(saved.faults), 'known fault')} in {path}")


def _export(path: Path, parser: ParserUnderTest, results: Sequence[SweepResult]) -> None:
    found = [(result, fault) for result in results for fault in result.faults]
    faults = [fault for _, fault in sorted(found, key=lambda each: rarity(*each))]
    source, test_count, left_out_count = export_tests(faults, parser, path)
    outcome = f"{path} was not written: there is no fault that a test can reproduce"
    if test_count:
        write_new(path, source, force=True)
        outcome = f"wrote {count(test_count, 'test')} in {path}, each of which was run and fails"
    if left_out_count:
        outcome += (
            f"; left out {count(left_out_count, 'test')} that did not show the fault when the "
            "parser was called directly"
        )
    Terminal(stderr=True).paragraph(outcome)
