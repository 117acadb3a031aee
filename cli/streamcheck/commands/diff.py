"""The `diff` command: says what changed between two parsers, or between two recordings."""

from dataclasses import replace
from functools import partial
from typing import Annotated

import typer

from streamcheck.analysis.session import Session
from streamcheck.commands import each_input, options
from streamcheck.engines.parser_under_test import STEP_SECONDS
from streamcheck.errors import StreamcheckError
from streamcheck.rules import find_rules
from streamcheck.sweeping.comparing import diff_input
from streamcheck.sweeping.diff_report import to_diff_report
from streamcheck.sweeping.inputs import inputs_for, list_files
from streamcheck.views.changes import show_changes
from streamcheck.views.console import Terminal, working
from streamcheck.views.json_lines import show_json


def diff(
    files: each_input.Files = None,
    parser: Annotated[
        list[str] | None,
        typer.Option(
            "--parser",
            "-p",
            metavar="SPEC",
            help="Give it twice: the old parser, and then the new one.",
        ),
    ] = None,
    seed: each_input.Seed = 0,
    budget: each_input.Budget = None,
    ignore: each_input.Ignore = None,
    show_all: Annotated[
        bool,
        typer.Option(
            "--all", help="Show every change in full. By default, the output fits one screen."
        ),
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
    """Show what changed between two parsers, or between two recordings or folders.

    With -p OLD -p NEW, both are run on the same replies under the same schedules. Each difference
    is listed as new, changed or fixed, with its smallest example. With no FILE, the built-in
    scenarios are used.

    With no -p, give two recordings or two folders, OLD and NEW. Their streams are paired by
    response ID or by request, and their replies are compared.

    Example: streamcheck diff answer stop-leak

    Example: streamcheck diff answer -p examples/my_parser.py:MyParser -p reference
    """
    specs = parser or []
    if not specs and files and len(files) == 2:
        from streamcheck.commands.diff_recordings import diff_recordings, refuse_parser_options

        given = {"--seed": seed, "--budget": budget, "--plugin": plugin, "--raw": raw}
        refuse_parser_options(given | {"--step-timeout": step_timeout != STEP_SECONDS})
        families = options.build_families(family, tokenizer)
        loader = options.build_loader(families, files, request, tokenizer, stream=stream)
        ignored = find_rules(ignore or ())
        raise typer.Exit(diff_recordings(files, loader, ignored, output, show_all=show_all))
    if len(specs) != 2:
        raise StreamcheckError("give two parsers, as -p OLD -p NEW, or two recordings or folders")
    names, ignored = list_files(files or ()), find_rules(ignore or ())
    replay_options = options.as_arguments({"-p": specs})
    replay_options += each_input.replay_options(plugin, request, tokenizer, family, raw)
    families = options.build_families(family, tokenizer)
    with Session(plugin or (), step_timeout, working, families) as session:
        loader = options.build_loader(families, files, request, tokenizer, raw, specs, stream)
        old, new = session.parsers(specs)
        # The replies are in the old parser's format, since the new one must still read those.
        names = inputs_for(old if old.declared_config.family else new, names, families)
        work = partial(diff_input, old=old, new=new, families=families, seed=seed)
        results, failure_count = each_input.for_each_input(
            names, loader.load_all, work, budget, "comparing on"
        )
    reports = [to_diff_report(result, replay_options) for result in results]
    reports = [
        replace(each, changes=[c for c in each.changes if c.rule not in ignored])
        for each in reports
    ]
    if output is options.Format.JSON:
        for report in reports:
            show_json(Terminal(), report)
    elif reports:
        show_changes(Terminal(), reports, show_all=show_all)
    raise typer.Exit(2 if failure_count else int(any(each.needs_review for each in reports)))
