"""The `check` command: applies the rules to streams, and sets an exit code for CI."""

import os
from collections.abc import Sequence
from typing import Annotated

import typer

from streamcheck import memory
from streamcheck.analysis.session import Session
from streamcheck.ci.baseline import Baseline
from streamcheck.ci.cases import INCOMPLETE_RUN, Case
from streamcheck.ci.checks import Policy, case_of_stream, entries_of_stream
from streamcheck.commands import ci_output, options
from streamcheck.commands.each_file import require_tokenizer
from streamcheck.commands.judging import Judge, Pages, Results
from streamcheck.errors import StreamcheckError
from streamcheck.rules import find_rules
from streamcheck.traffic.selecting import GroupBy, Selection, parse_time
from streamcheck.traffic.verdict import Verdict
from streamcheck.views.console import Terminal
from streamcheck.views.json_lines import show_json
from streamcheck.views.summary import show_summary
from streamcheck.views.traffic import Overview, show_place


def check(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help=options.FILES_HELP)],
    fail_on: Annotated[
        options.FailOn,
        typer.Option(
            metavar="SEVERITY",
            help="Exit with 1 if a finding is at least this severe: error, warning or note.",
        ),
    ] = options.FailOn.ERROR,
    baseline: ci_output.BaselineFile = None,
    fail_unchecked: ci_output.FailUnchecked = False,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="RULE", help="Ignore this rule's findings. Repeatable."),
    ] = None,
    details: Annotated[
        bool,
        typer.Option("--details", help="For a folder, print all findings of each faulty stream."),
    ] = False,
    show_all: Annotated[
        bool, typer.Option("--all", help="For a folder, show the healthy streams too.")
    ] = False,
    group_by: Annotated[
        GroupBy | None,
        typer.Option(
            metavar="KEY",
            case_sensitive=False,
            help="Count and list the streams by model, server, rule, time or conversation.",
        ),
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(
            "--model", "-m", metavar="NAME", help="Only this model's streams. Repeatable."
        ),
    ] = None,
    server: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Only the streams of the server with this name, version or address. Repeatable.",
        ),
    ] = None,
    rule: Annotated[
        list[str] | None,
        typer.Option(
            "--rule", metavar="RULE", help="Only the streams with a finding of it. Repeatable."
        ),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="Only the streams from this time on, such as 2026-12-25, 14:30, or 2h for two "
            "hours ago.",
        ),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only the streams before this time.")
    ] = None,
    conversation: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Show each turn of the conversation that has a file with this in its name. "
            "Repeatable.",
        ),
    ] = None,
    job_count: options.JobCount = None,
    server_parser: options.ServerParser = None,
    raw: options.Raw = False,
    stream: options.StreamNumber = None,
    request: options.SavedRequest = None,
    tokenizer: options.Tokenizer = None,
    family: options.FamilySource = None,
    output: options.ResultFormatOption = options.ResultFormat.TEXT,
) -> None:
    """Say what is wrong with a reply, whose fault it is and what to do.

    FILE may be anything that you would paste into a bug report: a stream, a non-streamed reply,
    printed objects, an error, a log or a model's plain output. For a folder, it prints one line for
    each faulty stream, and then each diagnosis once, with its count.

    Example: streamcheck check stop-leak

    Example: streamcheck check stop-leak broken-call answer --group-by server
    """
    is_text = output is options.ResultFormat.TEXT
    if group_by and not is_text:
        raise StreamcheckError(f"--group-by is for text: leave it out, or --format {output}")
    if group_by and details:
        raise StreamcheckError("give --group-by or --details, not both")
    selection = Selection(
        models=model or (),
        servers=server or (),
        rules=find_rules(rule or ()),
        since=None if since is None else parse_time(since, "--since"),
        until=None if until is None else parse_time(until, "--until"),
        conversations=conversation or (),
    )
    has_folder = any(map(os.path.isdir, files))
    is_overview = bool(group_by) or (has_folder and not details)
    # A stream that was asked for by its rule or its conversation is shown even if it is healthy.
    shows_healthy = bool(show_all or rule or conversation or not (has_folder or group_by))
    pages = Pages.TEXT if shows_healthy else Pages.TEXT_IF_FAULTY
    is_json = output is options.ResultFormat.JSON
    pages = Pages.REPORT if is_json else Pages.NONE if is_overview or not is_text else pages
    known = Baseline(baseline, "check")
    policy = Policy(fail_on.value, fail_unchecked, known)

    families = options.build_families(family, tokenizer)
    server_config = Session(families=families).server_config(server_parser)
    ignored_rules, specs = find_rules(ignore or ()), [server_parser] if server_parser else None
    loader = options.build_loader(families, files, request, tokenizer, raw, specs, stream)
    require_tokenizer(loader)
    if len(files) == 1 and not has_folder:
        memory.expect_long_stream()
    with Results(Judge(loader, server_config, ignored_rules, pages)) as results:
        results.judge_all(files, job_count)
        out, verdicts, omissions = Terminal(), selection.select(results.verdicts), results.omissions
        omissions.filtered_out = len(results.verdicts) - len(verdicts)
        is_whole_run = not (omissions.unreadable or omissions.unfinished)
        found = policy.worth_saving(entry for each in verdicts for entry in entries_of_stream(each))
        baseline_lines = known.settle(found, is_whole_run=is_whole_run)
        cases = [case_of_stream(verdict, policy) for verdict in verdicts]
        if is_json:
            for verdict, report in zip(verdicts, results.reports(verdicts), strict=True):
                show_json(
                    out, ci_output.with_known_marked(report, known, entries_of_stream(verdict))
                )
        elif not is_text:
            ci_output.show_cases(output, "check", [*cases, *_unread_cases(results)])
        elif is_overview and results.verdicts:
            Overview(out, results.verdicts, shows_healthy).show(verdicts, omissions, group_by)
        elif results.verdicts:
            _show_details(out, results, [v for v in verdicts if shows_healthy or v.is_faulty])
            show_summary(out, verdicts, omissions, is_wanted=has_folder)
    memory.leave_for_the_exit(results)
    ci_output.show_why_it_fails(output, baseline_lines, cases, fail_unchecked)
    raise typer.Exit(int(any(case.failures for case in cases)) if is_whole_run else 2)


def _unread_cases(results: Results) -> list[Case]:
    named = [Case(name, source=name, error=why) for name, why in results.failures]
    total = results.omissions.unreadable + results.omissions.unfinished
    return [*named, INCOMPLETE_RUN] if total > len(named) else named


def _show_details(out: Terminal, results: Results, verdicts: Sequence[Verdict]) -> None:
    for number, verdict in enumerate(verdicts):
        if number:
            out.line()
        results.show_details(out, verdict)
        show_place(out, verdict)
