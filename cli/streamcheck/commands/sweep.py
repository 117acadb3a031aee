"""The `sweep` command: tests a parser under many schedules, once or after each edit."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Annotated

import typer

from streamcheck.analysis.session import Session
from streamcheck.commands import each_input, options
from streamcheck.engines.parser_under_test import STEP_SECONDS, ParserUnderTest
from streamcheck.engines.remote import RemoteParser
from streamcheck.errors import StreamcheckError
from streamcheck.model.wording import count
from streamcheck.sources.files import STDIN, write_new
from streamcheck.sources.loading import Loader
from streamcheck.sources.watching import watch_python_source
from streamcheck.sweeping.baseline import apply_baseline, read_baseline, write_baseline
from streamcheck.sweeping.export import export_tests, exportable
from streamcheck.sweeping.inputs import inputs_for, list_files
from streamcheck.sweeping.reply_search import ReplySearch
from streamcheck.sweeping.report import to_sweep_report
from streamcheck.sweeping.scenarios import further_scenario_names
from streamcheck.sweeping.search import SweepResult, sweep_input
from streamcheck.views.console import Terminal, print_error, working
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
            "Repeatable.",
        ),
    ],
    files: each_input.Files = None,
    seed: each_input.Seed = 0,
    budget: each_input.Budget = None,
    export: Annotated[
        Path | None,
        typer.Option(metavar="TEST.py", help="Write a pytest file with a test for each fault."),
    ] = None,
    baseline: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Fail only on faults that FILE does not list. If FILE does not exist, save this "
            "run's faults in it.",
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite TEST.py if it exists.")] = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Sweep again whenever the parser's source changes.")
    ] = False,
    plugin: options.Plugins = None,
    step_timeout: options.StepTimeout = STEP_SECONDS,
    raw: options.Raw = False,
    stream: options.StreamNumber = None,
    request: options.SavedRequest = None,
    tokenizer: options.Tokenizer = None,
    family: options.FamilySource = None,
    output: options.FormatOption = options.Format.TEXT,
) -> None:
    """Find the step sizes and stop strings that break a parser.

    The parser is run on the same tokens under hundreds of schedules, and each fault is shown with
    the simplest schedule that causes it. With no FILE, the built-in scenarios are used.

    Example: streamcheck sweep -p vllm:qwen3+hermes --export test_parser.py
    """
    if export and os.path.lexists(export) and not force:
        raise StreamcheckError(f"{export} exists: pass --force to overwrite it")
    if baseline and os.path.lexists(baseline):
        read_baseline(baseline)  # A broken file is refused now, and not after the sweep.
    specs = list(dict.fromkeys(parser))
    if len(specs) > 1 and (export or baseline):
        raise StreamcheckError("--export and --baseline are for one parser: give --parser once")
    names = list_files(files or ())
    replay_options = each_input.replay_options(plugin, request, tokenizer, family, raw)
    families = options.build_families(family, tokenizer)
    with Session(plugin or (), step_timeout, working, families) as session:
        loader = options.build_loader(
            session.families, files, request, tokenizer, raw, specs, stream
        )
        command = _SweepCommand(
            specs=specs,
            names=names,
            loader=loader,
            seed=seed,
            budget=budget,
            export=export,
            baseline=baseline,
            replay_options=replay_options,
            output=output,
        )
        parsers = session.parsers(specs)
        for each in parsers:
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
        _watch(command, session, [path for each in runners for path in each.source_paths()])


@dataclass(frozen=True)
class _SweepCommand:
    """A sweep's options, kept together so that `--watch` can run the same sweep again."""

    specs: list[str]
    names: list[str]
    """The inputs. If there are none, the built-in scenarios are swept."""
    loader: Loader
    seed: int
    budget: float | None
    export: Path | None
    baseline: Path | None
    replay_options: list[str]
    """The options, other than `--parser`, of the `replay` command that is shown with each fault."""
    output: options.Format

    def run(self, parsers: Sequence[ParserUnderTest]) -> int:
        """Sweep every input with each parser, show the results, and return the exit code."""
        inputs = [inputs_for(each, self.names, self.loader.families, self.seed) for each in parsers]
        load = cache(self.loader.load_all) if STDIN in self.names else self.loader.load_all
        exit_codes: list[int] = []
        for spec, parser, names in zip(self.specs, parsers, inputs, strict=True):
            if exit_codes and self.output is options.Format.TEXT:
                Terminal().line()
            work = partial(
                sweep_input,
                parser=parser,
                families=self.loader.families,
                seed=self.seed,
                replies=ReplySearch(parser, self.loader.families, self.seed),
                is_quick=not (self.names or self.baseline) and self.budget is None,
            )
            budget = None if self.budget is None else self.budget / len(self.specs)
            started = time.monotonic()
            results, failure_count = each_input.for_each_input(
                names, load, work, budget, "sweeping"
            )
            if budget and not (self.names or failure_count):
                further = further_scenario_names(parser, self.loader.families, self.seed)
                more, failure_count = each_input.spend_budget(further, load, work, started + budget)
                results += more
            exit_codes.append(self._finish(spec, parser, results, len(results) + failure_count))
        return max(exit_codes)

    def _finish(
        self, spec: str, parser: ParserUnderTest, results: Sequence[SweepResult], input_count: int
    ) -> int:
        """Show one parser's results, write its files, and return its exit code."""
        out, stderr = Terminal(), Terminal(stderr=True)
        has_baseline = self.baseline and os.path.lexists(self.baseline)
        known = read_baseline(self.baseline) if self.baseline and has_baseline else set()
        replay_options = ["--parser", spec, *self.replay_options]
        reports = [to_sweep_report(result, replay_options) for result in results]
        is_complete = len(reports) == input_count and all(r.schedules == r.planned for r in reports)
        if self.baseline and not has_baseline and not is_complete:
            stderr.paragraph(
                f"{self.baseline} was not written: a baseline needs a whole sweep, "
                "but an input failed or the budget ran out"
            )
        elif self.baseline and not has_baseline:
            known = write_baseline(self.baseline, reports)
            stderr.paragraph(f"saved {count(len(known), 'known fault')} in {self.baseline}")
        reports = apply_baseline(reports, known)
        if self.output is options.Format.JSON:
            for report in reports:
                show_json(out, report)
        elif reports:
            show_sweeps(out, reports)
        faults = exportable([fault for result in results for fault in result.faults])
        if self.export and faults and parser.origin:
            write_new(self.export, export_tests(faults, parser.origin, self.export), force=True)
            stderr.paragraph(f"wrote {count(len(faults), 'test')} in {self.export}")
        elif self.export:
            stderr.paragraph(
                f"{self.export} was not written: there is no fault that a test can reproduce"
            )
        if len(results) < input_count:
            return 2
        has_new_fault = any(not fault.known for report in reports for fault in report.faults)
        return 1 if has_new_fault else 0


def _watch(command: _SweepCommand, session: Session, sources: Sequence[str]) -> None:
    """Sweep, wait for a Python file in `sources` to change, and repeat until Ctrl-C."""
    for edit_count, _ in enumerate(watch_python_source(sources)):
        if edit_count:
            session.pool.forget_parsers()
        try:
            command.run(session.parsers(command.specs))
        except StreamcheckError as error:
            print_error(str(error))
        Terminal(stderr=True).paragraph(
            "watching the parser's source for changes (Ctrl-C to stop)", "dim"
        )
