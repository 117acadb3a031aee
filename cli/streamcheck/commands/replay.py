import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Annotated

import typer

from streamcheck.commands import options
from streamcheck.commands.each_file import for_each_file
from streamcheck.engines.builtin import STEP_SECONDS, references
from streamcheck.engines.specs import read_spec, recorded_setup, setup_of
from streamcheck.errors import StreamcheckError
from streamcheck.judge.analysis import Analysis, analyse
from streamcheck.judge.findings import Column
from streamcheck.judge.replaying import Candidate
from streamcheck.model.wording import visible
from streamcheck.sources.samples import DEFAULT
from streamcheck.views.console import complain, working
from streamcheck.views.pages import show_replay
from streamcheck_parsers.setups import Setup


def replay(
    files: Annotated[
        list[str] | None, typer.Argument(metavar="[FILE]...", help=options.FILES_HELP)
    ] = None,
    parser: options.Parsers = None,
    stream_interval: options.StreamInterval = None,
    stop: options.WhatIfStops = None,
    steps: options.Steps = None,
    max_tokens: options.MaxTokens = None,
    show_all: Annotated[bool, typer.Option("--all", help="Unfold long healthy runs.")] = False,
    trace: Annotated[
        int | None,
        typer.Option(
            metavar="CHUNK", help="Show each parser's state, and the lines it ran, there."
        ),
    ] = None,
    fail_on: Annotated[
        options.FailOn | None,
        typer.Option(help="Exit with 1 if a replayed parser has a finding this severe."),
    ] = None,
    plugin: options.Plugins = None,
    step_timeout: options.StepTimeout = STEP_SECONDS,
    server_parser: options.ServerParser = None,
    raw: options.Raw = False,
    request: options.SavedRequest = None,
    tokenizer: options.Tokenizer = None,
    output: options.FormatOption = options.Format.TEXT,
) -> None:
    """Show tokens, steps and deltas side by side.

    Each --parser gets a column. With no FILE, it opens the default sample. Under --raw the default
    parser is that of the text's own family.

    Example: streamcheck replay answer --parser qwen3 --stream-interval 4
    """
    given = None if server_parser is None else setup_of(server_parser)
    if trace is not None and not parser:
        raise StreamcheckError("--trace needs a --parser to trace")
    raw_specs = options.raw_specs(raw, files, parser)
    what_if = options.what_if(stream_interval, stop, steps, max_tokens)
    with _parsers(parser or (), plugin or (), step_timeout) as (candidates, printed):
        for_each_file(
            files or [DEFAULT],
            request_file=request,
            tokenizer=tokenizer,
            output=output,
            analyse=lambda stream: analyse(
                stream,
                given or recorded_setup(stream),
                candidates or references(stream.written_as[:1] if stream.written_as else ()),
                what_if=what_if,
                trace=trace,
            ),
            show=partial(show_replay, fold=not show_all, trace=trace),
            verdict=partial(_verdict, printed, fail_on),
            raw=raw_specs,
        )


@contextmanager
def _parsers(
    specs: Sequence[str], plugins: Sequence[str], step_seconds: float
) -> Iterator[tuple[list[Candidate], Callable[[], str]]]:
    """Also yield a way to get what they print. The reference parsers start without the workers."""
    if not plugins and all(isinstance(read_spec(spec), Setup) for spec in specs):
        yield references(specs), str
        return
    from streamcheck.engines.pool import Pool

    with Pool(plugins, step_seconds, working) as pool:
        yield pool.candidates(specs), pool.printed


def _verdict(printed: Callable[[], str], fail_on: options.FailOn | None, analysis: Analysis) -> int:
    """A gate must not pass because its parser never ran. With no parser, it gates the server."""
    for line in printed().splitlines():
        print(visible(line), file=sys.stderr)
    refused = [
        replay for replay in analysis.replays if replay.failed or (fail_on and replay.refusal)
    ]
    for replay in refused:
        complain(f"{analysis.server.stream.source}: cannot replay {replay.name}: {replay.refusal}")
    if refused:
        return 2
    columns: Sequence[Column] = analysis.replays or [analysis.server]
    return int(bool(fail_on and any(fail_on.is_met_by(column.findings) for column in columns)))
