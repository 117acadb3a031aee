"""The `report` command: writes one stream's analysis to a file, for a bug report."""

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
from streamcheck.views.console import Terminal, print_error, working

_FORMATTERS = {".md": as_markdown, ".html": as_html}


def report(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A recording, a saved stream or a sample name.")
    ],
    path: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            metavar="OUT.md|OUT.html",
            help="The file to write. Its extension sets the format.",
        ),
    ],
    redacted: Annotated[
        bool, typer.Option("--redact", help="Leave the prompt out, and mask the reply's text.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Overwrite OUT if it exists.")] = False,
    parser: options.Parsers = None,
    stream_interval: options.StreamInterval = None,
    stop: options.WhatIfStops = None,
    steps: options.StepSizes = None,
    max_tokens: options.MaxTokens = None,
    plugin: options.Plugins = None,
    server_parser: options.ServerParser = None,
    raw: options.Raw = False,
    stream: options.StreamNumber = None,
    request: options.SavedRequest = None,
    tokenizer: options.Tokenizer = None,
    family: options.FamilySource = None,
) -> None:
    """Write a bug report on a stream, as Markdown or HTML.

    The report has the findings, the chunks around them, a command that reproduces them, the
    versions and the request.

    Example: streamcheck report stop-leak -o bug.md --redact
    """
    if path.suffix.lower() not in _FORMATTERS:
        raise StreamcheckError(f"{path}: the report's name must end in .md or .html")
    families = options.build_families(family, tokenizer)
    with Session(plugin or (), progress=working, families=families) as session:
        loader = options.build_loader(
            session.families, [file], request, tokenizer, raw, parser, stream
        )
        # A report gets shared, so it shows file names without their folders.
        source = Path(file).name if os.path.isfile(file) else file  # noqa: PTH113
        analysis = session.analyse(
            replace(loader.load(file), source=source),
            session.server_config(server_parser),
            session.parsers(parser or ()),
            options.build_what_if(stream_interval, stop, steps, max_tokens),
        )
    replay_options = {
        "--parser": [replay.parser_name for replay in analysis.replays],
        "--plugin": [Path(each).name for each in plugin or ()],
        "--stream-interval": [str(stream_interval)] if stream_interval else [],
        "--stop": ["x" * len(each) if redacted else each for each in stop or ()],
        "--steps": [steps] if steps else [],
        "--stream": [str(stream)] if stream else [],
        "--max-tokens": [str(max_tokens)] if max_tokens else [],
        "--server-parser": [server_parser] if server_parser else [],
        "--request": [Path(request).name] if request else [],
        "--tokenizer": [_without_folder(tokenizer)] if tokenizer else [],
        "--family": [_without_folder(family)] if family else [],
    }
    command = ["streamcheck", "replay", source]
    if raw:
        command.append("--raw")
    command += options.as_arguments(replay_options)
    sections = build_sections(analysis, shlex.join(command), redacted=redacted)
    write_new(path, _FORMATTERS[path.suffix.lower()](sections), force=force)
    reminder = "" if redacted else " It includes the prompt: use --redact to leave that out."
    Terminal().paragraph(f"Wrote {path}.{reminder}")
    for replay in (each for each in analysis.replays if each.failed):
        print_error(f"{file}: cannot replay {replay.parser_name}: {replay.not_replayed}")


def _without_folder(location: str) -> str:
    """Shorten a local path. A Hugging Face name such as Qwen/Qwen3-0.6B needs both its parts."""
    return Path(location).name if Path(location).exists() else location
