"""The `diff` command: says what changed between two parsers, or between two recordings."""

from functools import partial
from typing import Annotated

import typer

from streamcheck.analysis.session import Session
from streamcheck.commands import each_input, options
from streamcheck.engines.parser_under_test import STEP_SECONDS
from streamcheck.errors import StreamcheckError
from streamcheck.rules import find_rules
from streamcheck.sweeping.comparing import SPACING, diff_input, with_replies_shrunk, without
from streamcheck.sweeping.diff_report import to_diff_report
from streamcheck.sweeping.inputs import in_one_format, inputs_for_both, list_files
from streamcheck.views.changes import show_changes
from streamcheck.views.console import Terminal, progress_bar, working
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
    ignore: Annotated[
        list[str] | None,
        typer.Option(
            metavar="RULE",
            help="Ignore the changes in this rule's faults or, with 'spacing', those only in "
            "whitespace. Repeatable.",
        ),
    ] = None,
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
    names, typed = list_files(files or ()), {n for each in ignore or () for n in each.split(",")}
    ignored = find_rules(typed - {SPACING}) | (typed & {SPACING})
    replay_options = options.as_arguments({"-p": specs})
    replay_options += each_input.replay_options(plugin, request, tokenizer, family, raw)
    families = options.build_families(family, tokenizer)
    with Session(plugin or (), step_timeout, working, families) as session:
        loader = options.build_loader(families, files, request, tokenizer, raw, specs, stream)
        old, new = in_one_format(session.parsers(specs))
        inputs = inputs_for_both(old, new, names, families, seed, tokenizer)
        work = partial(diff_input, old=old, new=new, families=families, seed=seed)
        finished = each_input.for_each_input(inputs, loader.load_all, work, budget, "comparing on")
        results = [without(ignored, each) for each in [*finished.results, *finished.further]]
        with progress_bar("shrinking the replies") as progress:
            results = with_replies_shrunk(results, old, new, loader, seed, progress)
    reports = [to_diff_report(result, replay_options) for result in results]
    if output is options.Format.JSON:
        for report in reports:
            show_json(Terminal(), report)
    elif reports:
        show_changes(Terminal(), reports, show_all=show_all)
    needs_review = any(each.needs_review for each in reports)
    raise typer.Exit(2 if finished.failure_count else int(needs_review))
