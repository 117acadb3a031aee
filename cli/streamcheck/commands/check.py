"""The `check` command: applies the rules to streams, and sets an exit code for CI."""

from typing import Annotated

import typer
from msgspec.structs import replace

from streamcheck.analysis.check import with_markup_judged
from streamcheck.analysis.result import Analysis
from streamcheck.analysis.session import Session
from streamcheck.commands import options
from streamcheck.commands.each_file import for_each_file
from streamcheck.model.inputs import LoadedInput
from streamcheck.views.pages import show_check
from streamcheck.views.summary import Summary


def check(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help=options.FILES_HELP)],
    fail_on: Annotated[
        options.FailOn, typer.Option(help="Exit with 1 if a finding is at least this severe.")
    ] = options.FailOn.ERROR,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="RULE", help="Ignore this rule's findings. Repeatable."),
    ] = None,
    server_parser: options.ServerParser = None,
    raw: options.Raw = False,
    stream: options.StreamNumber = None,
    request: options.SavedRequest = None,
    tokenizer: options.Tokenizer = None,
    family: options.FamilySource = None,
    output: options.FormatOption = options.Format.TEXT,
) -> None:
    """Check what a server sent, and print the findings.

    FILE may be anything that you would paste into a bug report: a stream, a non-streamed reply,
    printed objects, an error, a log or a model's plain output. With several streams, a summary by
    rule comes last.

    Example: streamcheck check stop-leak
    """
    families = options.build_families(family, tokenizer)
    session, summary = Session(families=families), Summary()
    server_config = session.server_config(server_parser)
    typed_names = [name for names in ignore or () for name in names.split(",")]
    ignored_rules = {options.find_rule(name).name for name in typed_names}

    def analyse(loaded: LoadedInput) -> Analysis:
        analysis = with_markup_judged(session.analyse(loaded, server_config))
        result = analysis.result.without_rules(ignored_rules)
        summary.ignored_count += len(analysis.result.findings) - len(result.findings)
        name, is_partly_read = f"{loaded.source}{loaded.position}", analysis.unread_count > 0
        summary.add(name, result.findings, is_partly_read=is_partly_read)
        return replace(analysis, result=result)

    specs = [server_parser] if server_parser else None
    for_each_file(
        files,
        options.build_loader(session.families, files, request, tokenizer, raw, specs, stream),
        output,
        analyse=analyse,
        show=show_check,
        exit_code=lambda analysis: 1 if fail_on.is_met_by(analysis.result.findings) else 0,
        show_summary=summary.show,
    )
