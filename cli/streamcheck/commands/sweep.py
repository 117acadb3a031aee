import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from streamcheck.analysis.session import Session
from streamcheck.commands import options
from streamcheck.engines.parser_under_test import STEP_SECONDS, EngineParsers, ParserUnderTest
from streamcheck.engines.remote import RemoteParser
from streamcheck.errors import StreamcheckError
from streamcheck.model.wording import count
from streamcheck.sources.files import streams_in, write_new
from streamcheck.sources.loading import Loader
from streamcheck.sources.scenarios import scenarios_of
from streamcheck.sweeping.baseline import apply_baseline, read_baseline, write_baseline
from streamcheck.sweeping.export import export_tests, exportable
from streamcheck.sweeping.report import to_sweep_report
from streamcheck.sweeping.search import SweepResult, sweep_input
from streamcheck.views.console import Terminal, complain, progress_bar, working
from streamcheck.views.json_lines import show_json
from streamcheck.views.sweeps import show_sweeps
from streamcheck_parsers.family_table import FamilyTable

_WATCH_SECONDS = 0.3


def sweep(
    parser: Annotated[
        str, typer.Option("--parser", "-p", metavar="SPEC", help="The parser to test.")
    ],
    files: Annotated[
        list[str] | None, typer.Argument(metavar="[FILE]...", help="Streams, or folders of them.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="For the random bursts.")] = 0,
    budget: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0, help="Stop searching after this long.")
    ] = None,
    export: Annotated[
        Path | None, typer.Option(metavar="TEST.py", help="Write the faults as a pytest file.")
    ] = None,
    baseline: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Fail only on faults not in FILE, which the first run writes."
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite TEST.py.")] = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Sweep again when its source changes.")
    ] = False,
    plugin: options.Plugins = None,
    step_timeout: options.StepTimeout = STEP_SECONDS,
    raw: options.Raw = False,
    request: options.SavedRequest = None,
    tokenizer: options.Tokenizer = None,
    output: options.FormatOption = options.Format.TEXT,
) -> None:
    """Find the chunkings and stop hold-backs that break a parser.

    With no FILE, it sweeps built-in scenarios. Exits with 1 on a fault.

    Example: streamcheck sweep --parser vllm:qwen3+hermes --export test_parser.py
    """
    if export and os.path.lexists(export) and not force:
        raise StreamcheckError(f"{export} exists: pass --force to overwrite it")
    names = [name for file in files or () for name in streams_in(file)]
    given = {
        "--parser": [parser],
        "--plugin": plugin,
        "--request": [request],
        "--tokenizer": [tokenizer],
    }
    replay_options = [
        word
        for flag, values in given.items()
        for value in values or ()
        if value
        for word in (flag, value)
    ]
    replay_options += ["--raw"] * raw
    with Session(plugin or (), step_timeout, working) as session:
        loader = options.loader(session.families, files, request, tokenizer, raw, [parser])
        command = _SweepCommand(
            names, loader, seed, budget, export, baseline, replay_options, output
        )
        [under_test] = session.parsers([parser])
        if not watch:
            raise typer.Exit(command.run(under_test))
        if not isinstance(under_test.parser, RemoteParser):
            raise StreamcheckError("--watch is for an engine's parser or your own")
        _watch(command, session, parser, under_test.parser.sources())


@dataclass(frozen=True)
class _SweepCommand:
    """The command's options. `--watch` runs it again after each change."""

    names: list[str]
    loader: Loader
    seed: int
    budget: float | None
    export: Path | None
    baseline: Path | None
    replay_options: list[str]
    output: options.Format

    def run(self, parser: ParserUnderTest) -> int:
        """Sweep every input, show the results, and return the exit code."""
        out, stderr = Terminal(), Terminal(stderr=True)
        has_baseline = self.baseline and os.path.lexists(self.baseline)
        known = read_baseline(self.baseline) if self.baseline and has_baseline else set()
        names = self.names or _scenarios(parser, self.loader.families)
        results = self._sweep_all(names, parser)
        reports = [to_sweep_report(result, self.replay_options) for result in results]
        is_complete = len(reports) == len(names) and all(r.schedules == r.planned for r in reports)
        if self.baseline and not has_baseline and not is_complete:
            stderr.say(f"{self.baseline} is not written: a baseline needs a whole sweep")
        elif self.baseline and not has_baseline:
            known = write_baseline(self.baseline, reports)
            stderr.say(f"saved {count(len(known), 'known fault')} in {self.baseline}")
        reports = apply_baseline(reports, known)
        if self.output is options.Format.JSON:
            for report in reports:
                show_json(out, report)
        elif reports:
            show_sweeps(out, reports)
        faults = exportable([fault for result in results for fault in result.faults])
        if self.export and faults and parser.origin:
            write_new(self.export, export_tests(faults, parser.origin, self.export), force=True)
            stderr.say(f"wrote {count(len(faults), 'test')} in {self.export}")
        elif self.export:
            stderr.say(f"{self.export} is not written: no fault was found that a test can show")
        if len(results) < len(names):
            return 2
        return int(any(not fault.known for report in reports for fault in report.faults))

    def _sweep_all(self, names: Sequence[str], parser: ParserUnderTest) -> list[SweepResult]:
        """Each input gets an equal share of the budget that is left."""
        results, started = [], time.monotonic()
        for n, name in enumerate(names):
            try:
                loaded = self.loader.load(name)
                left = None if self.budget is None else self.budget - (time.monotonic() - started)
                with progress_bar(f"sweeping {name}") as progress:
                    result = sweep_input(
                        loaded,
                        parser,
                        self.loader.families,
                        seed=self.seed,
                        budget=None if left is None else left / (len(names) - n),
                        progress=progress,
                    )
                results.append(result)
            except StreamcheckError as error:
                complain(str(error))
        return results


def _scenarios(parser: ParserUnderTest, families: FamilyTable) -> list[str]:
    origin = parser.origin
    has_names = isinstance(origin, EngineParsers) and origin.engine != "hf" and any(origin.names)
    if has_names and not parser.formats.family:
        raise StreamcheckError(
            f"there are no built-in scenarios in the format of {parser.name}: give a FILE"
        )
    return list(scenarios_of(parser.formats, families))


def _watch(command: _SweepCommand, session: Session, spec: str, sources: Sequence[str]) -> None:
    def stamps() -> dict[Path, int]:
        files = [file for source in map(Path, sources) for file in (source, *source.rglob("*.py"))]
        found = {}
        for file in files:
            with suppress(OSError):  # An editor may be replacing it just now.
                found[file] = file.stat().st_mtime_ns if file.suffix == ".py" else 0
        return found

    while True:
        before = stamps()
        try:
            command.run(*session.parsers([spec]))
        except StreamcheckError as error:
            complain(str(error))
        Terminal(stderr=True).say("watching the parser's source (Ctrl-C ends it)", "dim")
        while stamps() == before:
            time.sleep(_WATCH_SECONDS)
        time.sleep(_WATCH_SECONDS)
        session.pool.forget_parsers()
