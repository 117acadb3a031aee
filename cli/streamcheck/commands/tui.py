import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from streamcheck.analysis.session import Session
from streamcheck.commands import options
from streamcheck.engines.parser_under_test import STEP_SECONDS
from streamcheck.engines.specs import parse_spec
from streamcheck.errors import StreamcheckError
from streamcheck.model.inputs import RawText
from streamcheck.sources.files import STDIN
from streamcheck.sources.loading import Loader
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
    with Session(plugin or (), step_timeout) as session:
        loader = options.loader(session.families, files, request, tokenizer, raw, parser)
        _need_terminal(session, parser or (), "use streamcheck replay", reads_stdin=STDIN in names)
        from streamcheck.tui.app import Debugger
        from streamcheck.tui.background import Background, Settings
        from streamcheck.tui.folders import files_in

        server_config = session.server_config(server_parser)
        # Standard input can be read only once, and plain output decides the default parser.
        loaded = {name: loader.load(name) for name in names if raw or name == STDIN}
        own_families = [each.family.name for each in loaded.values() if isinstance(each, RawText)]
        _keys_from_terminal()
        settings = Settings(
            specs=tuple(parser or own_families[:1]),
            what_if=options.what_if(stream_interval, stop, steps, max_tokens),
        )
        background = Background(session, loader, server_config, loaded)
        app = Debugger(background, files_in(names), settings, list(filter(os.path.isdir, names)))
        if failure := app.run():
            raise StreamcheckError(failure)
    raise typer.Exit(app.return_code or 0)


def watch_capture(
    record: Callable[[Any], int], stopped: threading.Event, session: Session, specs: Sequence[str]
) -> int:
    """Run a capture on a thread, with the debugger showing its recording, and return its code."""
    _need_terminal(session, specs, "leave --tui out, then use streamcheck replay", reads_stdin=True)
    from streamcheck.tui.app import Debugger
    from streamcheck.tui.background import Background, Settings
    from streamcheck.tui.watching import Watch

    _keys_from_terminal()
    app = Debugger(Background(session, Loader(session.families)), [], Settings(specs=tuple(specs)))
    watch = Watch(app, record)
    app.run()
    stopped.set()
    watch.wait()
    for failure in watch.failures:
        complain(failure)
    for file in app.files:
        Terminal().say(f"Recorded in {file}.")
    return app.return_code or watch.code


def _need_terminal(
    session: Session, specs: Sequence[str], otherwise: str, *, reads_stdin: bool
) -> None:
    for spec in specs:
        parse_spec(spec, session.families)
    if not (sys.stdout.isatty() and sys.stderr.isatty() and (reads_stdin or sys.stdin.isatty())):
        raise StreamcheckError(f"the debugger needs a terminal: {otherwise}")


def _keys_from_terminal() -> None:
    """Standard input may have been a pipe, which has been read by now."""
    if not sys.stdin.isatty():
        os.dup2(os.open(os.ttyname(sys.stdout.fileno()), os.O_RDONLY), 0)
