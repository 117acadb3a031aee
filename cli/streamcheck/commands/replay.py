"""The `replay` command: prints the table of tokens, steps and deltas, with the findings."""

import itertools
import sys
from functools import partial
from typing import Annotated

import typer

from streamcheck.analysis.result import Analysis
from streamcheck.analysis.session import Session
from streamcheck.analysis.traces import with_traces_limited
from streamcheck.commands import options
from streamcheck.commands.each_file import for_each_file
from streamcheck.engines.parser_under_test import STEP_SECONDS
from streamcheck.errors import StreamcheckError
from streamcheck.model.inputs import LoadedInput, RawText
from streamcheck.model.wording import visible
from streamcheck.sources.samples import DEFAULT
from streamcheck.views.console import Terminal, print_error, working
from streamcheck.views.json_lines import show_json
from streamcheck.views.pages import show_replay


def replay(
    files: options.OptionalFiles = None,
    parser: options.Parsers = None,
    stream_interval: options.StreamInterval = None,
    stop: options.WhatIfStops = None,
    steps: options.StepSizes = None,
    max_tokens: options.MaxTokens = None,
    show_all: Annotated[
        bool,
        typer.Option(
            "--all",
            help="Show every chunk, and the whole of each message. By default, long runs with no "
            "findings are hidden.",
        ),
    ] = False,
    messages: Annotated[
        bool,
        typer.Option("--messages", help="Show the request too: its messages, tools and settings."),
    ] = False,
    trace: Annotated[
        int | None,
        typer.Option(
            metavar="CHUNK",
            help="Show the calls that each parser made at this chunk, and the state that changed.",
        ),
    ] = None,
    trace_in: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE",
            help="Trace only the files whose path has this name or pattern in it, and show every "
            "line that ran there. Repeatable.",
        ),
    ] = None,
    fail_on: Annotated[
        options.FailOn | None,
        typer.Option(
            metavar="SEVERITY",
            help="Exit with 1 if a replayed parser has a finding that is at least this severe: "
            "error, warning or note.",
        ),
    ] = None,
    plugin: options.Plugins = None,
    step_timeout: options.StepTimeout = STEP_SECONDS,
    server_parser: options.ServerParser = None,
    raw: options.Raw = False,
    stream: options.StreamNumber = None,
    request: options.SavedRequest = None,
    tokenizer: options.Tokenizer = None,
    family: options.FamilySource = None,
    output: options.FormatOption = options.Format.TEXT,
) -> None:
    """Show a stream's tokens, steps and deltas side by side.

    Each --parser is run on the same steps, and gets its own column. With no FILE, the default
    sample is shown. With --raw and no --parser, the reference parser for the text's family is used.

    Example: streamcheck replay answer --parser qwen3 --stream-interval 4
    """
    if trace is not None and not parser:
        raise StreamcheckError("--trace needs a --parser to trace")
    if trace_in and trace is None:
        raise StreamcheckError("--trace-in needs the chunk to trace: add --trace CHUNK")
    what_if = options.build_what_if(stream_interval, stop, steps, max_tokens)
    families = options.build_families(family, tokenizer)
    with Session(plugin or (), step_timeout, working, families) as session:
        server_config = session.server_config(server_parser)
        loader = options.build_loader(
            session.families, files, request, tokenizer, raw, parser, stream
        )
        named_parsers = session.parsers(parser or ())

        def analyse(loaded: LoadedInput) -> Analysis:
            parsers = named_parsers
            if not parsers and isinstance(loaded, RawText):
                parsers = session.parsers([loaded.default_parser])
            analysis = session.analyse(loaded, server_config, parsers, what_if, trace)
            return with_traces_limited(analysis, trace_in) if trace_in else analysis

        out, shown_count = Terminal(), itertools.count()

        def show(analysis: Analysis) -> None:
            if output is options.Format.JSON:
                from streamcheck.analysis.report import to_report

                known = analysis.loaded.request
                more = {"request": known.body if known.known else None} if messages else {}
                show_json(out, vars(to_report(analysis)) | more)
                return
            if next(shown_count):
                out.line()
            show_replay(
                out,
                analysis,
                fold=not show_all,
                trace=trace,
                with_request=messages,
                every_line=bool(trace_in),
            )

        for_each_file(
            files or [DEFAULT],
            loader,
            analyse=analyse,
            show=show,
            exit_code=partial(_finish_file, session, fail_on),
        )


def _finish_file(session: Session, fail_on: options.FailOn | None, analysis: Analysis) -> int:
    """Relay the parsers' own prints, report any that did not run, and return the exit code."""
    for line in session.take_printed().splitlines():
        print(visible(line), file=sys.stderr)
    # `--fail-on` is for CI, where a parser that never ran must not count as a pass.
    # A recorded HTTP error has no reply that it could have run on.
    must_run = fail_on and not (analysis.stream and analysis.stream.error_status)
    not_run = [each for each in analysis.replays if each.failed or (must_run and each.not_replayed)]
    for each in not_run:
        print_error(
            f"{analysis.loaded.source}: cannot replay {each.parser_name}: {each.not_replayed}"
        )
    if not_run:
        return 2
    results = [each.result for each in analysis.replays] or [analysis.result]
    return 1 if fail_on and any(fail_on.is_met_by(result.findings) for result in results) else 0
