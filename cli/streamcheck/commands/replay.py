import sys
from collections.abc import Sequence
from functools import partial
from typing import Annotated

import typer

from streamcheck.commands import options
from streamcheck.commands.each_file import for_each_file
from streamcheck.engines.pool import STEP_SECONDS, Pool
from streamcheck.engines.specs import recorded_setup, setup_of
from streamcheck.errors import StreamcheckError
from streamcheck.judge.analysis import Analysis, analyse
from streamcheck.judge.report import Column
from streamcheck.model.wording import visible
from streamcheck.sources.raw import own_parser
from streamcheck.sources.samples import DEFAULT
from streamcheck.views.console import complain, working
from streamcheck.views.pages import show_replay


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

    Each --parser gets a column. With no FILE, it opens the default sample.

    Example: streamcheck replay answer --parser qwen3 --stream-interval 4
    """
    given = None if server_parser is None else setup_of(server_parser)
    if trace is not None and not parser:
        raise StreamcheckError("--trace needs a --parser to trace")
    if raw and not files:
        raise StreamcheckError("--raw needs a FILE, or - for standard input")
    what_if = options.what_if(stream_interval, stop, steps, max_tokens)
    with Pool(plugin or (), step_timeout, working) as pool:
        candidates = pool.candidates(parser or ())
        for_each_file(
            files or [DEFAULT],
            request_file=request,
            tokenizer=tokenizer,
            output=output,
            analyse=lambda stream: analyse(
                stream,
                given or recorded_setup(stream),
                candidates or pool.candidates(own_parser(stream)),
                what_if=what_if,
                trace=trace,
            ),
            show=partial(show_replay, fold=not show_all, trace=trace),
            verdict=partial(_verdict, pool, fail_on),
            raw=(parser or ()) if raw else None,
        )


def _verdict(pool: Pool, fail_on: options.FailOn | None, analysis: Analysis) -> int:
    """A gate must not pass because its parser never ran. With no parser, it gates the server."""
    for line in pool.printed().splitlines():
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
