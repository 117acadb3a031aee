from typing import Annotated

import typer

from streamcheck.commands import options
from streamcheck.commands.each_file import for_each_file
from streamcheck.engines.specs import recorded_setup, setup_of
from streamcheck.judge.analysis import Analysis, analyse
from streamcheck.model.stream import Stream
from streamcheck.views.pages import show_check
from streamcheck.views.summary import Summary


def check(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help=options.FILES_HELP)],
    fail_on: Annotated[
        options.FailOn, typer.Option(help="The least severity that gives exit code 1.")
    ] = options.FailOn.ERROR,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="RULE", help="Leave out this rule's findings. Repeatable."),
    ] = None,
    server_parser: options.ServerParser = None,
    request: options.SavedRequest = None,
    tokenizer: options.Tokenizer = None,
    output: options.FormatOption = options.Format.TEXT,
) -> None:
    """Print the findings on what the server sent, and a summary by rule.

    Exits with 1 if any is an error, and with 2 if a file could not be read.

    Example: streamcheck check stop-leak
    """
    given = None if server_parser is None else setup_of(server_parser)
    ignored = {options.rule_named(name).name for names in ignore or () for name in names.split(",")}
    summary = Summary()

    def judge(stream: Stream) -> Analysis:
        analysis = analyse(stream, given or recorded_setup(stream))
        server = analysis.server
        kept = [finding for finding in server.findings if finding.rule not in ignored]
        summary.ignored += len(server.findings) - len(kept)
        summary.add(stream.source, kept)
        server.findings = kept
        server.skipped = [skip for skip in server.skipped if skip.rule not in ignored]
        return analysis

    for_each_file(
        files,
        request_file=request,
        tokenizer=tokenizer,
        output=output,
        analyse=judge,
        show=show_check,
        verdict=lambda analysis: int(fail_on.is_met_by(analysis.server.findings)),
        conclude=summary.show,
    )
