import os
import shlex
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace

from streamcheck.analysis.session import Session
from streamcheck.commands import options
from streamcheck.errors import StreamcheckError
from streamcheck.reporting.documents import as_html, as_markdown, build_sections
from streamcheck.sources.files import write_new
from streamcheck.views.console import Terminal, working

_WRITERS = {".md": as_markdown, ".html": as_html}


def report(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A recording, saved stream or sample.")
    ],
    path: Annotated[Path, typer.Option("--output", "-o", metavar="OUT.md|OUT.html")],
    redacted: Annotated[
        bool, typer.Option("--redact", help="Leave the prompt out, and mask the text.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Overwrite OUT.")] = False,
    parser: options.Parsers = None,
    stream_interval: options.StreamInterval = None,
    stop: options.WhatIfStops = None,
    steps: options.Steps = None,
    max_tokens: options.MaxTokens = None,
    plugin: options.Plugins = None,
    server_parser: options.ServerParser = None,
    raw: options.Raw = False,
    request: options.SavedRequest = None,
    tokenizer: options.Tokenizer = None,
) -> None:
    """Write what a bug report needs, as Markdown or as one HTML file.

    Example: streamcheck report stop-leak -o bug.md --redact
    """
    if path.suffix.lower() not in _WRITERS:
        raise StreamcheckError(f"{path}: the report's name must end in .md or .html")
    with Session(plugin or (), progress=working) as session:
        loader = options.loader(session.families, [file], request, tokenizer, raw, parser)
        # A report gets shared, so it has the names of files and not their paths.
        source = Path(file).name if os.path.isfile(file) else file  # noqa: PTH113
        analysis = session.analyse(
            replace(loader.load(file), source=source),
            session.server_config(server_parser),
            session.parsers(parser or ()),
            options.what_if(stream_interval, stop, steps, max_tokens),
        )
    given = {
        "--parser": [replay.parser for replay in analysis.replays],
        "--plugin": [Path(each).name for each in plugin or ()],
        "--stream-interval": [str(stream_interval)] if stream_interval else [],
        "--stop": ["x" * len(each) if redacted else each for each in stop or ()],
        "--steps": [steps] if steps else [],
        "--max-tokens": [str(max_tokens)] if max_tokens else [],
        "--server-parser": [server_parser] if server_parser else [],
        "--request": [Path(request).name] if request else [],
        "--tokenizer": [Path(tokenizer).name if Path(tokenizer).exists() else tokenizer]
        if tokenizer
        else [],
    }
    words = [word for flag, values in given.items() for value in values for word in (flag, value)]
    command = shlex.join(["streamcheck", "replay", source, *["--raw"] * raw, *words])
    sections = build_sections(analysis, command, redacted=redacted)
    write_new(path, _WRITERS[path.suffix.lower()](sections), force=force)
    Terminal().say(
        f"Wrote {path}." + ("" if redacted else " It holds the prompt: --redact leaves that out.")
    )
