"""The `diff` command: says what changed between two parsers, or between two recordings."""

from contextlib import ExitStack
from typing import Annotated

import typer

from streamcheck.analysis.session import Session
from streamcheck.ci.parsers import case_of_diff, cases_not_compared
from streamcheck.commands import ci_output, each_input, options
from streamcheck.commands.diff_many import ManyDiffs, print_not_run
from streamcheck.commands.diff_parsers import ParserDiff
from streamcheck.engines.parser_under_test import STEP_SECONDS
from streamcheck.engines.registered import check_pattern
from streamcheck.engines.releases import parse_range
from streamcheck.engines.specs import is_pattern, parse_spec
from streamcheck.errors import StreamcheckError
from streamcheck.jobs.starting import jobs_for_parsers
from streamcheck.rules import find_rules
from streamcheck.sweeping.classifying import SPACING
from streamcheck.sweeping.inputs import list_files
from streamcheck.views.changes import show_changes
from streamcheck.views.console import Terminal, working
from streamcheck.views.json_lines import show_json
from streamcheck.views.many_changes import show_parsers_changed, show_releases_changed


def diff(
    files: each_input.Files = None,
    parser: Annotated[
        list[str] | None,
        typer.Option(
            "--parser",
            "-p",
            metavar="SPEC",
            help="Give it twice: the old parser, and then the new one. 'vllm@PATH:*' stands for "
            "all of an engine's parsers. Or give it once, with a range of releases, as in "
            "vllm@0.20.0..0.35.0:qwen3+hermes.",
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
    """Show what changed between two parsers, recordings or folders.

    With -p OLD -p NEW, both are run on the same replies under the same schedules. Each difference
    is listed as new, changed or fixed, with its smallest example. With no FILE, the built-in
    scenarios are used.

    With no -p, give two recordings or two folders, OLD and NEW. Their streams are paired by
    response ID or by request, and their replies are compared.

    Example: streamcheck diff answer stop-leak

    Example: streamcheck diff stop-leak -p vllm@0.20.0:qwen3+hermes -p vllm@0.35.0:qwen3+hermes
    """
    specs = parser or []
    if not specs and files and len(files) == 2:
        from streamcheck.commands.diff_recordings import diff_recordings

        given = {"--seed": seed, "--budget": budget, "--plugin": plugin, "--raw": raw}
        if flag := options.first_given(given | {"--step-timeout": step_timeout != STEP_SECONDS}):
            raise StreamcheckError(
                f"{flag} is for two parsers: leave it out, or give -p OLD -p NEW"
            )
        families = options.build_families(family, tokenizer)
        loader = options.build_loader(families, files, request, tokenizer, stream=stream)
        ignored = find_rules(ignore or ())
        raise typer.Exit(
            diff_recordings(files, loader, ignored, output, job_count, show_all=show_all)
        )
    releases = parse_range(specs[0]) if len(specs) == 1 else None
    if len(specs) != 2 and not releases:
        for spec in specs:  # A spec that is wrong in itself has the more useful message.
            if not is_pattern(spec):
                parse_spec(spec, options.build_families(family, tokenizer))
        raise StreamcheckError("give two parsers, as -p OLD -p NEW, or two recordings or folders")
    names, typed = list_files(files or ()), {n for each in ignore or () for n in each.split(",")}
    ignored = find_rules(typed - {SPACING}) | (typed & {SPACING})
    for spec in filter(is_pattern, specs):
        check_pattern(spec)
    has_pattern = any(map(is_pattern, specs))
    if has_pattern and not all(map(is_pattern, specs)):
        raise StreamcheckError("give both parsers a pattern, as in -p 'vllm@0.35.0:*' -p 'vllm:*'")
    if has_pattern:
        each_input.refuse_with_pattern({"--family": family})
    replay_options = each_input.replay_options(plugin, request, tokenizer, family, raw)
    families = options.build_families(family, tokenizer)
    with Session(plugin or (), step_timeout, working, families) as session, ExitStack() as stack:
        named = [releases.spec(releases.last)] if releases else [] if has_pattern else specs
        loader = options.build_loader(families, files, request, tokenizer, raw, named, stream)
        work = ParserDiff(specs, names, loader, seed, budget, ignored, replay_options)
        # The releases of a range are installed one at a time, as their turns come.
        first = () if releases else specs
        jobs = stack.enter_context(jobs_for_parsers(job_count, session, first, names))
        if releases or has_pattern:
            many = ManyDiffs(session, work, jobs)
            rows = many.between_releases(releases) if releases else many.between_engines(*specs)
            reports = [report for row in rows for report in row.reports]
            if output is options.ResultFormat.TEXT:
                show = show_releases_changed if releases else show_parsers_changed
                show(Terminal(), rows, show_all=show_all)
            else:
                print_not_run(rows)
            exit_code = many.exit_code(rows)
        else:
            rows = []
            reports, failure_count = work.run(session, jobs)
            if reports and output is options.ResultFormat.TEXT:
                show_changes(Terminal(), reports, show_all=show_all)
            exit_code = 2 if failure_count else int(any(each.needs_review for each in reports))
    if output is options.ResultFormat.JSON:
        for report in reports:
            show_json(Terminal(), report)
    cases = [*map(case_of_diff, reports), *cases_not_compared(rows)]
    ci_output.show_cases(output, "diff", cases, is_whole_run=exit_code != 2)
    raise typer.Exit(exit_code)
