from functools import partial
from typing import Annotated

import typer

from streamcheck.commands import options
from streamcheck.commands.each_file import for_each_file
from streamcheck.judge.analysis import analyse
from streamcheck.sources.samples import DEFAULT
from streamcheck.specs import candidate_of, recorded_setup, setup_of
from streamcheck.views.pages import show_replay


def replay(
    files: Annotated[
        list[str] | None, typer.Argument(metavar="[FILE]...", help=options.FILES_HELP)
    ] = None,
    parser: Annotated[
        list[str] | None,
        typer.Option("--parser", "-p", metavar="SPEC", help="A parser to replay. Repeatable."),
    ] = None,
    stream_interval: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Step the same tokens N at a time.")
    ] = None,
    stop: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TEXT", help="Step them under this stop string, or '' for none. Repeatable."
        ),
    ] = None,
    show_all: Annotated[bool, typer.Option("--all", help="Unfold long healthy runs.")] = False,
    server_parser: options.ServerParser = None,
    request: options.SavedRequest = None,
    tokenizer: options.Tokenizer = None,
    output: options.FormatOption = options.Format.TEXT,
) -> None:
    """Show tokens, steps and deltas side by side.

    Each --parser gets a column. With no FILE, it opens the default sample.

    Example: streamcheck replay answer --parser qwen3 --stream-interval 4
    """
    given = None if server_parser is None else setup_of(server_parser)
    candidates = [candidate_of(spec) for spec in parser or ()]
    for_each_file(
        files or [DEFAULT],
        request_file=request,
        tokenizer=tokenizer,
        output=output,
        analyse=lambda stream: analyse(
            stream,
            given or recorded_setup(stream),
            candidates,
            interval=stream_interval,
            stops=stop,
        ),
        show=partial(show_replay, fold=not show_all),
        fails=lambda _: False,
    )
