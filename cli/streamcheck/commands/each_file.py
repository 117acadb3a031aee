"""Runs an analysis over several files. One that cannot be read does not stop the others."""

import gc
from collections.abc import Callable, Iterator, Sequence

import typer

from streamcheck.commands.options import Format
from streamcheck.errors import StreamcheckError
from streamcheck.judge.analysis import Analysis
from streamcheck.model.stream import Stream
from streamcheck.sources.files import streams_in
from streamcheck.sources.loading import load_stream, request_in
from streamcheck.views.console import Terminal, complain
from streamcheck.views.json_lines import show_json
from streamcheck.vocabulary.pretrained import load_tokenizer


def for_each_file(
    files: Sequence[str],
    *,
    request_file: str | None,
    tokenizer: str | None,
    output: Format,
    analyse: Callable[[Stream], Analysis],
    show: Callable[[Terminal, Analysis], None],
    verdict: Callable[[Analysis], int],
    conclude: Callable[[Terminal, int], None] | None = None,
    raw: Sequence[str] | None = None,
) -> None:
    """`conclude` ends the text, and is told how many files could not be read."""
    request = request_in(request_file)
    if tokenizer is not None:
        load_tokenizer(tokenizer)  # So that a wrong name is said once.
    out = Terminal()
    code = shown = unread = 0
    analysis = None
    # A long stream is a million objects with no cycles, so collect only what one leaves behind.
    gc.disable()
    for name in _expanded(files):
        analysis = None
        gc.collect(0)
        try:
            if isinstance(name, StreamcheckError):
                raise name
            analysis = analyse(load_stream(name, request, tokenizer, raw=raw))
        except StreamcheckError as error:
            complain(str(error))
            code, unread = 2, unread + 1
            continue
        if output is Format.JSON:
            from streamcheck.judge.publish import publish

            show_json(out, publish(analysis))
        else:
            if shown:
                out.line()
            show(out, analysis)
        shown += 1
        code = max(code, verdict(analysis))
    if conclude and output is Format.TEXT and shown:
        conclude(out, unread)
    # The process is about to end. A cycle spares it the freeing of a long stream, piece by piece.
    kept: list[object] = [analysis]
    kept.append(kept)
    raise typer.Exit(code)


def _expanded(files: Sequence[str]) -> Iterator[str | StreamcheckError]:
    for file in files:
        try:
            yield from streams_in(file)
        except StreamcheckError as error:
            yield error
