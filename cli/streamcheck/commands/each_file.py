"""The loop over files that `replay` runs, and the parts of it that other commands share.

An unreadable file does not end it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import typer

from streamcheck.analysis.result import Analysis
from streamcheck.errors import StreamcheckError
from streamcheck.model.inputs import LoadedInput
from streamcheck.model.stream import Stream
from streamcheck.model.wording import count
from streamcheck.recording.unfinished import PART_SUFFIX
from streamcheck.sources.folders import list_streams
from streamcheck.sources.loading import Loader
from streamcheck.tokens.pretrained import load_vocabulary
from streamcheck.views.console import Terminal, print_error
from streamcheck.views.summary import Omissions


def for_each_file(
    files: Sequence[str],
    loader: Loader,
    *,
    analyse: Callable[[LoadedInput], Analysis],
    show: Callable[[Analysis], None],
    exit_code: Callable[[Analysis], int],
) -> None:
    """Load, analyse and print each file, then exit with the highest of their exit codes."""
    require_tokenizer(loader)
    omissions, code = Omissions(), 0
    for analysis in _analyse_all(expand_folders(files, omissions), loader, analyse, omissions):
        show(analysis)
        code = max(code, exit_code(analysis))
        if analysis.loaded.source not in files and was_left_unfinished(analysis.loaded):
            report_unfinished(analysis.loaded.source, omissions)
        del analysis  # A long stream should not stay in memory while the next one is read.
    raise typer.Exit(2 if omissions.unreadable or omissions.unfinished else code)


def require_tokenizer(loader: Loader) -> None:
    """A wrong name is reported once, and not for each file."""
    if loader.tokenizer is not None:
        load_vocabulary(loader.tokenizer)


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
def collecting_failure(name: str, failures: list[str]) -> Iterator[None]:
    """Add the message to `failures` if the block fails on this input."""
    try:
        yield
    except (StreamcheckError, MemoryError) as error:
        failures.append(f"{name}: out of memory" if isinstance(error, MemoryError) else str(error))
    except Exception as error:
        error.add_note(f"The input was {name}")
        raise


@contextmanager
def _reporting_failure(name: str, omissions: Omissions) -> Iterator[None]:
    failures: list[str] = []
    with collecting_failure(name, failures):
        yield
    for failure in failures:
        print_error(failure)
        omissions.unreadable += 1


def expand_folders(files: Sequence[str], omissions: Omissions) -> Iterator[str]:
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


def was_left_unfinished(loaded: LoadedInput) -> bool:
    """A `.part` file that has its `end` record is whole, and was only waiting for its check."""
    is_part = loaded.source.endswith(PART_SUFFIX)
    return is_part and isinstance(loaded, Stream) and not loaded.ending


def report_unfinished(name: str, omissions: Omissions) -> None:
    print_error(
        f"{name}: only the start of this stream was recorded, "
        "as the proxy was killed or could not write"
    )
    omissions.unfinished += 1
