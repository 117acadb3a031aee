"""The loop over files that `check` and `replay` share. An unreadable file does not end it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import typer

from streamcheck.analysis.result import Analysis
from streamcheck.commands.options import Format
from streamcheck.errors import StreamcheckError
from streamcheck.model.inputs import LoadedInput
from streamcheck.model.stream import Stream
from streamcheck.model.wording import count
from streamcheck.recording.unfinished import PART_SUFFIX
from streamcheck.sources.folders import list_streams
from streamcheck.sources.loading import Loader
from streamcheck.tokens.pretrained import load_tokenizer
from streamcheck.views.console import Terminal, print_error
from streamcheck.views.json_lines import show_json
from streamcheck.views.summary import Omissions


def for_each_file(
    files: Sequence[str],
    loader: Loader,
    output: Format,
    *,
    analyse: Callable[[LoadedInput], Analysis],
    show: Callable[[Terminal, Analysis], None],
    exit_code: Callable[[Analysis], int],
    show_summary: Callable[[Terminal, Omissions], None] | None = None,
) -> None:
    """Load, analyse and print each file, then exit with the highest of their exit codes.

    `show` and `show_summary` are called only for text output.
    """
    if loader.tokenizer is not None:
        load_tokenizer(loader.tokenizer)  # A wrong name is reported once, and not for each file.
    out, omissions = Terminal(), Omissions()
    code = shown_count = 0
    for analysis in _analyse_all(_expand_folders(files, omissions), loader, analyse, omissions):
        name = analysis.loaded.source
        if output is Format.JSON:
            from streamcheck.analysis.report import to_report

            show_json(out, to_report(analysis))
        else:
            if shown_count:
                out.line()
            show(out, analysis)
        shown_count += 1
        code = max(code, exit_code(analysis))
        if name not in files and _was_left_unfinished(analysis.loaded):
            print_error(
                f"{name}: only the start of this stream was recorded, "
                "as the proxy was killed or could not write"
            )
            omissions.unfinished += 1
        del analysis  # A long stream should not stay in memory while the next one is read.
    if show_summary and output is Format.TEXT and shown_count:
        show_summary(out, omissions)
    raise typer.Exit(2 if omissions.unreadable or omissions.unfinished else code)


def _analyse_all(
    names: Iterable[str],
    loader: Loader,
    analyse: Callable[[LoadedInput], Analysis],
    omissions: Omissions,
) -> Iterator[Analysis]:
    """Yield the analysis of each stream in each file. A failure is reported, and ends neither."""
    for name in names:
        inputs: list[LoadedInput] = []
        with _reporting_failure(name, omissions):
            inputs = loader.load_all(name)[::-1]
        while inputs:
            analyses = []
            with _reporting_failure(name, omissions):
                analyses.append(analyse(inputs.pop()))
            yield from analyses
            del analyses


@contextmanager
def _reporting_failure(name: str, omissions: Omissions) -> Iterator[None]:
    try:
        yield
    except (StreamcheckError, MemoryError) as error:
        print_error(f"{name}: out of memory" if isinstance(error, MemoryError) else str(error))
        omissions.unreadable += 1
    except Exception as error:
        error.add_note(f"The input was {name}")
        raise


def _expand_folders(files: Sequence[str], omissions: Omissions) -> Iterator[str]:
    """Yield the files to read. What a folder cannot give is reported, and added to `omissions`."""
    for file in files:
        try:
            streams, in_progress_count = list_streams(file)
        except StreamcheckError as error:
            print_error(str(error))
            omissions.unreadable += 1
            continue
        if in_progress_count:
            recordings = count(in_progress_count, "recording")
            Terminal(stderr=True).paragraph(f"{file}: {recordings} in progress in a running proxy")
            omissions.in_progress += in_progress_count
        yield from streams


def _was_left_unfinished(loaded: LoadedInput) -> bool:
    """A `.part` file that has its `end` record is whole, and was only waiting for its check."""
    is_part = loaded.source.endswith(PART_SUFFIX)
    return is_part and isinstance(loaded, Stream) and not loaded.ending
