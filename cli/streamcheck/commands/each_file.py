"""Runs an analysis over several files. One that cannot be read does not stop the others."""

from collections.abc import Callable, Iterator, Sequence

import typer

from streamcheck.analysis.result import Analysis
from streamcheck.commands.options import Format
from streamcheck.errors import StreamcheckError
from streamcheck.model.inputs import LoadedInput
from streamcheck.sources.files import streams_in
from streamcheck.sources.loading import Loader
from streamcheck.tokens.pretrained import load_tokenizer
from streamcheck.views.console import Terminal, complain
from streamcheck.views.json_lines import show_json


def for_each_file(
    files: Sequence[str],
    loader: Loader,
    output: Format,
    *,
    analyse: Callable[[LoadedInput], Analysis],
    show: Callable[[Terminal, Analysis], None],
    exit_code: Callable[[Analysis], int],
    show_summary: Callable[[Terminal, int], None] | None = None,
) -> None:
    """Exit with the highest code of any file. `show_summary` is told how many were unreadable."""
    if loader.tokenizer is not None:
        load_tokenizer(loader.tokenizer)  # A wrong name is reported once, and not for each file.
    out = Terminal()
    code = shown = unreadable = 0
    for name in _expand_folders(files):
        try:
            if isinstance(name, StreamcheckError):
                raise name
            analysis = analyse(loader.load(name))
        except StreamcheckError as error:
            complain(str(error))
            code, unreadable = 2, unreadable + 1
            continue
        if output is Format.JSON:
            from streamcheck.analysis.report import to_report

            show_json(out, to_report(analysis))
        else:
            if shown:
                out.line()
            show(out, analysis)
        shown += 1
        code = max(code, exit_code(analysis))
        del analysis  # A long stream should not stay in memory while the next one is read.
    if show_summary and output is Format.TEXT and shown:
        show_summary(out, unreadable)
    raise typer.Exit(code)


def _expand_folders(files: Sequence[str]) -> Iterator[str | StreamcheckError]:
    for file in files:
        try:
            yield from streams_in(file)
        except StreamcheckError as error:
            yield error
