import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from streamcheck.commands import options
from streamcheck.engines.builtin import STEP_SECONDS
from streamcheck.engines.pool import Pool
from streamcheck.engines.remote import RemoteParser
from streamcheck.errors import StreamcheckError
from streamcheck.judge.replaying import Candidate
from streamcheck.model.request import Request
from streamcheck.model.wording import count
from streamcheck.sources.files import streams_in, write_new
from streamcheck.sources.loading import load_stream, request_in
from streamcheck.sources.scenarios import scenarios_of
from streamcheck.sweeping.baseline import compare, read_baseline, write_baseline
from streamcheck.sweeping.export import exportable, exported_tests
from streamcheck.sweeping.publish import publish_sweep
from streamcheck.sweeping.search import Sweep, sweep_stream
from streamcheck.views.console import Terminal, complain, counting, working
from streamcheck.views.json_lines import show_json
from streamcheck.views.sweeps import show_sweeps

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
    again = [
        word
        for flag, values in given.items()
        for value in values or ()
        if value
        for word in (flag, value)
    ]
    again += ["--raw"] * raw
    body = request_in(request)
    job = _Job(
        names,
        options.raw_specs(raw, files, [parser]),
        body,
        tokenizer,
        seed,
        budget,
        export,
        baseline,
        again,
        output,
    )
    with Pool(plugin or (), step_timeout, working) as pool:
        [candidate] = pool.candidates([parser])
        if not watch:
            raise typer.Exit(job.run(candidate))
        if not isinstance(candidate.parser, RemoteParser):
            raise StreamcheckError("--watch is for an engine's parser or your own")
        _watch(job, pool, parser, candidate.parser.sources())


@dataclass
class _Job:
    names: list[str]
    raw: list[str] | None
    request: Request | None
    tokenizer: str | None
    seed: int
    budget: float | None
    export: Path | None
    baseline: Path | None
    replay_options: list[str]
    output: options.Format

    def run(self, candidate: Candidate) -> int:
        out, aside = Terminal(), Terminal(stderr=True)
        has_baseline = self.baseline and os.path.lexists(self.baseline)
        known = read_baseline(self.baseline) if self.baseline and has_baseline else set()
        names = self.names or _scenarios(candidate)
        sweeps = self._sweep_all(names, candidate)
        reports = [publish_sweep(each, self.replay_options) for each in sweeps]
        whole = len(sweeps) == len(names) and all(s.ran == s.planned for s in sweeps)
        if self.baseline and not has_baseline and not whole:
            aside.say(f"{self.baseline} is not written: a baseline needs a whole sweep")
        elif self.baseline and not has_baseline:
            known = write_baseline(self.baseline, reports)
            aside.say(f"saved {count(len(known), 'known fault')} in {self.baseline}")
        compare(reports, known)
        if self.output is options.Format.JSON:
            for report in reports:
                show_json(out, report)
        elif reports:
            show_sweeps(out, reports)
        faults = exportable([fault for each in sweeps for fault in each.faults])
        if self.export and faults and candidate.origin:
            write_new(
                self.export, exported_tests(faults, candidate.origin, self.export), force=True
            )
            aside.say(f"wrote {count(len(faults), 'test')} in {self.export}")
        elif self.export:
            aside.say(f"{self.export} is not written: no fault that a test can show was found")
        if len(sweeps) < len(names):
            return 2
        return int(any(not fault.known for report in reports for fault in report.faults))

    def _sweep_all(self, names: Sequence[str], candidate: Candidate) -> list[Sweep]:
        sweeps, started = [], time.monotonic()
        for n, name in enumerate(names):
            try:
                stream = load_stream(name, self.request, self.tokenizer, raw=self.raw)
                left = None if self.budget is None else self.budget - (time.monotonic() - started)
                share = None if left is None else left / (len(names) - n)
                with counting(f"sweeping {name}") as progress:
                    sweeps.append(
                        sweep_stream(
                            stream, candidate, seed=self.seed, budget=share, progress=progress
                        )
                    )
            except StreamcheckError as error:
                complain(str(error))
        return sweeps


def _scenarios(candidate: Candidate) -> list[str]:
    origin = candidate.origin
    named = origin and origin.kind in ("vllm", "sglang") and any(origin.names)
    if named and not candidate.home.family:
        raise StreamcheckError(
            f"there are no built-in scenarios in the format of {candidate.name}: give a FILE"
        )
    return list(scenarios_of(candidate.home))


def _watch(job: _Job, pool: Pool, spec: str, sources: Sequence[str]) -> None:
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
            job.run(*pool.candidates([spec]))
        except StreamcheckError as error:
            complain(str(error))
        Terminal(stderr=True).say("watching the parser's source (Ctrl-C ends it)", "dim")
        while stamps() == before:
            time.sleep(_WATCH_SECONDS)
        time.sleep(_WATCH_SECONDS)
        pool.forget_parsers()
