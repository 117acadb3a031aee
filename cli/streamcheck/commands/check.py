from typing import Annotated

import typer

from streamcheck.commands import options
from streamcheck.commands.each_file import for_each_file
from streamcheck.engines.specs import recorded_setup, setup_of
from streamcheck.judge.analysis import analyse
from streamcheck.views.pages import show_check


def check(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help=options.FILES_HELP)],
    fail_on: Annotated[
        options.FailOn, typer.Option(help="The least severity that gives exit code 1.")
    ] = options.FailOn.ERROR,
    server_parser: options.ServerParser = None,
    request: options.SavedRequest = None,
    tokenizer: options.Tokenizer = None,
    output: options.FormatOption = options.Format.TEXT,
) -> None:
    """Print the findings on what the server sent.

    Exits with 1 if any is an error, and with 2 if a file could not be read.

    Example: streamcheck check stop-leak
    """
    given = None if server_parser is None else setup_of(server_parser)
    for_each_file(
        files,
        request_file=request,
        tokenizer=tokenizer,
        output=output,
        analyse=lambda stream: analyse(stream, given or recorded_setup(stream)),
        show=show_check,
        verdict=lambda analysis: int(fail_on.is_met_by(analysis.server.findings)),
    )
