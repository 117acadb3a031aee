"""The `tui` command, and the start of the debugger for `capture --tui`."""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import typer

from streamcheck.analysis.session import Session
from streamcheck.commands import options
from streamcheck.engines.parser_under_test import STEP_SECONDS
from streamcheck.engines.specs import parse_spec
from streamcheck.errors import EXIT_BUG, StreamcheckError
from streamcheck.model.inputs import RawText
from streamcheck.sources.files import STDIN
from streamcheck.sources.loading import Loader
from streamcheck.sources.samples import DEFAULT
from streamcheck.views.console import Terminal, print_error

if TYPE_CHECKING:
    from streamcheck.commands.capture_jobs import CaptureWatcher
    from streamcheck.tui.app import Debugger


def tui(
    files: options.OptionalFiles = None,
    parser: options.Parsers = None,
    stream_interval: options.StreamInterval = None,
    stop: options.WhatIfStops = None,
    steps: options.StepSizes = None,
    max_tokens: options.MaxTokens = None,
    plugin: options.Plugins = None,
    step_timeout: options.StepTimeout = STEP_SECONDS,
    server_parser: options.ServerParser = None,
    raw: options.Raw = False,
    stream: options.StreamNumber = None,
    request: options.SavedRequest = None,
    tokenizer: options.Tokenizer = None,
    family: options.FamilySource = None,
) -> None:
    """Step through a stream in an interactive debugger.

    With no FILE, the default sample is opened. If FILE is a folder, new recordings are shown as
    they appear in it. Press ? for a list of the keys.

    Example: streamcheck tui stop-leak broken-call --parser qwen3
    """
    names = list(dict.fromkeys(files or [DEFAULT]))
    families = options.build_families(family, tokenizer)
    with Session(plugin or (), step_timeout, families=families) as session:
        loader = options.build_loader(
            session.families, files, request, tokenizer, raw, parser, stream
        )
        _check_can_start(
            session, parser or (), "use streamcheck replay", reads_stdin=STDIN in names
        )
        from streamcheck.tui.app import Debugger
        from streamcheck.tui.background import Background, Settings
        from streamcheck.tui.folders import files_in

        server_config = session.server_config(server_parser)
        # These inputs are loaded now, since standard input can be read only once, and the family
        # of a --raw text decides the default parser.
        preloaded = {name: loader.load(name) for name in names if raw or name == STDIN}
        raw_families = [
            each.default_parser for each in preloaded.values() if isinstance(each, RawText)
        ]
        _reconnect_stdin_to_terminal()
        settings = Settings(
            specs=tuple(parser or raw_families[:1]),
            what_if=options.build_what_if(stream_interval, stop, steps, max_tokens),
        )
        background = Background(session, loader, server_config, preloaded)
        folders = list(filter(os.path.isdir, names))
        app = Debugger(background, files_in(names), settings, folders)
        if failure := _run(app):
            raise StreamcheckError(failure)


def watch_capture(
    record: Callable[["CaptureWatcher"], int],
    stopped: threading.Event,
    session: Session,
    specs: Sequence[str],
) -> int:
    """Run a capture on a thread while the debugger shows its recording. Return the exit code.

    `record` runs the capture, and is passed the `CaptureWatcher` to report its progress to.
    `stopped` is set when the user quits the debugger, which ends a capture that is still running.
    """
    _check_can_start(
        session, specs, "run without --tui, then use streamcheck replay", reads_stdin=True
    )
    from streamcheck.tui.app import Debugger
    from streamcheck.tui.background import Background, Settings
    from streamcheck.tui.live_capture import LiveCapture

    _reconnect_stdin_to_terminal()
    app = Debugger(Background(session, Loader(session.families)), [], Settings(specs=tuple(specs)))
    capture = LiveCapture(app, record)
    try:
        _run(app)
    finally:
        stopped.set()
        capture.wait()
    for failure in capture.failures:
        print_error(failure)
    for file in app.files:
        Terminal().paragraph(f"Recorded in {file}.")
    return capture.code


def _run(app: "Debugger") -> str | None:
    """Run the debugger until it is quit, and raise what made it fail once the screen is back."""
    failure = app.run()
    if app.internal_error:
        raise app.internal_error
    if app.return_code:  # Textual has caught an exception, and has printed its traceback.
        raise typer.Exit(EXIT_BUG)
    return failure


def _check_can_start(
    session: Session, specs: Sequence[str], advice: str, *, reads_stdin: bool
) -> None:
    """Raise for an invalid spec or a missing terminal, before the debugger takes the screen."""
    for spec in specs:
        parse_spec(spec, session.families)
    if not (sys.stdout.isatty() and sys.stderr.isatty() and (reads_stdin or os.isatty(0))):
        raise StreamcheckError(f"the debugger needs a terminal: {advice}")


def _reconnect_stdin_to_terminal() -> None:
    """The debugger reads keys from standard input, which may be a pipe that is already read."""
    if sys.stdin is None:
        raise StreamcheckError(
            "standard input is closed, so the debugger cannot read keys: use streamcheck replay"
        )
    if not sys.stdin.isatty():
        if sys.platform == "win32":
            terminal = os.open("CONIN$", os.O_RDWR)
        else:
            terminal = os.open(os.ttyname(sys.stdout.fileno()), os.O_RDONLY)
        os.dup2(terminal, 0)
