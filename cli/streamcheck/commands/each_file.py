"""The loop over files that `check` and `replay` share. An unreadable file does not end it."""

from collections.abc import Callable, Iterator, Sequence

import typer

from streamcheck.analysis.result import Analysis
from streamcheck.commands.options import Format
from streamcheck.errors import StreamcheckError
from streamcheck.model.inputs import LoadedInput
from streamcheck.sources.files import streams_in
from streamcheck.sources.loading import Loader
from streamcheck.tokens.pretrained import load_tokenizer
from streamcheck.views.console import Terminal, print_error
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
    """Load, analyse and print each file, then exit with the highest of their exit codes.

    `show` and `show_summary` are called only for text output. The second argument of
    `show_summary` is the number of files that could not be read.
    """
    if loader.tokenizer is not None:
        load_tokenizer(loader.tokenizer)  # A wrong name is reported once, and not for each file.
    out = Terminal()
    code = shown_count = unreadable_count = 0
    for name in _expand_folders(files):
        try:
            if isinstance(name, StreamcheckError):
                raise name
            analysis = analyse(loader.load(name))
        except StreamcheckError as error:
            print_error(str(error))
            code = 2
            unreadable_count += 1
            continue
        if output is Format.JSON:
            from streamcheck.analysis.report import to_report

            show_json(out, to_report(analysis))
        else:
            if shown_count:
                out.line()
            show(out, analysis)
        shown_count += 1
        code = max(code, exit_code(analysis))
        del analysis  # A long stream should not stay in memory while the next one is read.
    if show_summary and output is Format.TEXT and shown_count:
        show_summary(out, unreadable_count)
    raise typer.Exit(code)


def _expand_folders(files: Sequence[str]) -> Iterator[str | StreamcheckError]:
    """Yield the files. A folder's error is yielded, since raising it would end the generator."""
    for file in files:
        try:
            yield from streams_in(file)
        except StreamcheckError as error:
            yield error
