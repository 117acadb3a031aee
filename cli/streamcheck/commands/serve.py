"""The `serve` command: plays replies to a client, in place of a server."""

import signal
import time
from contextlib import suppress
from typing import Annotated

import typer
from rich.text import Text

from streamcheck.analysis.session import Session
from streamcheck.commands import options, server_options
from streamcheck.engines.parser_under_test import STEP_SECONDS
from streamcheck.errors import StreamcheckError
from streamcheck.model.wording import visible
from streamcheck.views.console import Terminal, progress_bar, working

_SECONDS_ASLEEP = 3600


def serve(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE...",
            help="Recordings, saved streams, folders of them, samples, scenarios, or - for "
            "standard input.",
        ),
    ],
    port: server_options.Port = server_options.DEFAULT_PORT,
    pace: Annotated[
        bool, typer.Option("--pace", help="Send each chunk at its recorded time, not at once.")
    ] = False,
    parser: Annotated[
        list[str] | None,
        typer.Option(
            "--parser",
            "-p",
            metavar="SPEC",
            help="Serve what this parser makes of the tokens, such as vllm@0.20.0:qwen3+hermes.",
        ),
    ] = None,
    stream_interval: options.StreamInterval = None,
    stop: options.WhatIfStops = None,
    steps: options.StepSizes = None,
    max_tokens: options.MaxTokens = None,
    plugin: options.Plugins = None,
    step_timeout: options.StepTimeout = STEP_SECONDS,
    raw: options.Raw = False,
    stream: options.StreamNumber = None,
    request: options.SavedRequest = None,
    tokenizer: options.Tokenizer = None,
    family: options.FamilySource = None,
) -> None:
    """Play recordings to a client, in place of a server.

    Each request gets the reply that was recorded for it, or else the next in order. The server
    listens on 127.0.0.1 until Ctrl-C.

    Example: streamcheck serve stop-leak --port 8787
    """
    # These import httpx, which would slow down --help and shell completion.
    from streamcheck.serving.loading import PlaybackLoader
    from streamcheck.serving.server import PlaybackServer

    if len(parser or ()) > 1:
        raise StreamcheckError("serve sends one parser's reply: give --parser once")
    what_if = options.build_what_if(stream_interval, stop, steps, max_tokens)
    families = options.build_families(family, tokenizer)
    with Session(plugin or (), step_timeout, working, families) as session:
        loader = options.build_loader(families, files, request, tokenizer, raw, parser, stream)
        under_test = next(iter(session.parsers(parser or ())), None)
        with progress_bar("Loading") as progress:
            playbacks = PlaybackLoader(session, loader, under_test, what_if).load(files, progress)
    stdout, stderr = Terminal(), Terminal(stderr=True)
    server = PlaybackServer(
        playbacks, port, pace=pace, log=lambda line: stdout.put(Text(visible(line)))
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), server.running() as url:
        replies = "1 reply" if len(playbacks) == 1 else f"{len(playbacks):,} replies"
        stderr.put(Text(f"Listening on {url} with {replies}, until Ctrl-C."))
        stderr.paragraph("Use that as the client's base URL, with or without /v1.")
        if pace and (untimed := [each.name for each in playbacks if not each.has_times]):
            others = f" and {len(untimed) - 1:,} more" if len(untimed) > 1 else ""
            stderr.paragraph(
                f"--pace does not apply to {untimed[0]}{others}: no times are recorded."
            )
        while True:
            time.sleep(_SECONDS_ASLEEP)
