import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from streamcheck.commands import options
from streamcheck.engines.builtin import STEP_SECONDS
from streamcheck.engines.pool import Pool
from streamcheck.engines.specs import read_spec, setup_of
from streamcheck.errors import StreamcheckError
from streamcheck.sources.files import STDIN
from streamcheck.sources.loading import load_stream, request_in
from streamcheck.sources.samples import DEFAULT
from streamcheck.views.console import Terminal, complain


def tui(
    files: Annotated[
        list[str] | None, typer.Argument(metavar="[FILE]...", help=options.FILES_HELP)
    ] = None,
    parser: options.Parsers = None,
    stream_interval: options.StreamInterval = None,
    stop: options.WhatIfStops = None,
    steps: options.Steps = None,
    max_tokens: options.MaxTokens = None,
    plugin: options.Plugins = None,
    step_timeout: options.StepTimeout = STEP_SECONDS,
    server_parser: options.ServerParser = None,
    raw: options.Raw = False,
    request: options.SavedRequest = None,
    tokenizer: options.Tokenizer = None,
) -> None:
    """Step through a stream as through code.

    With no FILE, it opens the default sample. Of a folder, it shows new recordings as they come.
    Press ? for the keys.

    Example: streamcheck tui stop-leak broken-call --parser qwen3
    """
    names = list(dict.fromkeys(files or [DEFAULT]))
    raw_specs = options.raw_specs(raw, files, parser)
    _need_terminal(parser or (), "use streamcheck replay", reads_stdin=STDIN in names)
    from streamcheck.tui.app import Debugger
    from streamcheck.tui.folders import files_in
    from streamcheck.tui.session import Session, Settings

    body = request_in(request)
    setup = None if server_parser is None else setup_of(server_parser)
    read_now = [name for name in names if raw or name == STDIN]
    specs = tuple(parser or ())
    loaded = {n: load_stream(n, body, tokenizer, raw=raw_specs) for n in read_now}
    own = [stream.written_as[0] for stream in loaded.values() if stream.written_as]
    _keys_from_terminal()
    with Pool(plugin or (), step_timeout) as pool:
        settings = Settings(
            specs=specs or tuple(own[:1]),
            what_if=options.what_if(stream_interval, stop, steps, max_tokens),
        )
        session = Session(pool, body, tokenizer, setup, loaded)
        app = Debugger(session, files_in(names), settings, list(filter(os.path.isdir, names)))
        if failure := app.run():
            raise StreamcheckError(failure)
    raise typer.Exit(app.return_code or 0)


def watch_capture(
    record: Callable[[Pool, Any], int], stopped: threading.Event, pool: Pool, specs: Sequence[str]
) -> int:
    _need_terminal(specs, "leave --tui out, then use streamcheck replay", reads_stdin=True)
    from streamcheck.tui.app import Debugger
    from streamcheck.tui.session import Session, Settings
    from streamcheck.tui.watching import Watch

    _keys_from_terminal()
    app = Debugger(Session(pool), [], Settings(specs=tuple(specs)))
    watch = Watch(app, lambda watcher: record(pool, watcher))
    app.run()
    stopped.set()
    watch.wait()
    for failure in watch.failures:
        complain(failure)
    for file in app.files:
        Terminal().say(f"Recorded in {file}.")
    return app.return_code or watch.code


def _need_terminal(specs: Sequence[str], otherwise: str, *, reads_stdin: bool) -> None:
    for spec in specs:
        read_spec(spec)
    if not (sys.stdout.isatty() and sys.stderr.isatty() and (reads_stdin or sys.stdin.isatty())):
        raise StreamcheckError(f"the debugger needs a terminal: {otherwise}")


def _keys_from_terminal() -> None:
    """Standard input may have been a pipe, which has been read by now."""
    if not sys.stdin.isatty():
        os.dup2(os.open(os.ttyname(sys.stdout.fileno()), os.O_RDONLY), 0)
