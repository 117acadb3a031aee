"""The `report` command: writes one stream's analysis to a file, for a bug report."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace

from streamcheck.analysis.result import Analysis
from streamcheck.analysis.session import Session
from streamcheck.capture.request_file import read_request_file
from streamcheck.commands import options
from streamcheck.errors import StreamcheckError
from streamcheck.model.inputs import RawText
from streamcheck.reporting.documents import as_html, as_markdown
from streamcheck.reporting.masked_recording import write_masked_recording
from streamcheck.reporting.sections import SentRequest, build_report
from streamcheck.sources.files import write_new
from streamcheck.sources.loading import Loader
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
    recording: Annotated[
        Path | None,
        typer.Option(
            "--recording",
            metavar="OUT.jsonl",
            help="With --redact, also write a redacted recording to attach.",
        ),
    ] = None,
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

    The report has the fault and its cause, the expected and the actual reply, the request as a curl
    command, the server's version and flags, and the chunks around the fault.

    Example: streamcheck report stop-leak -o bug.md --redact --recording bug.jsonl
    """
    if path.suffix.lower() not in _FORMATTERS:
        raise StreamcheckError(f"{path}: the report's name must end in .md or .html")
    if recording and not redacted:
        raise StreamcheckError("--recording writes a redacted copy: add --redact, or attach FILE")
    for each in filter(None, (path, recording)):
        if os.path.lexists(each) and not force:
            raise StreamcheckError(f"{each} exists: pass --force to overwrite it")
    if recording and recording.resolve() in (Path(file).resolve(), path.resolve()):
        raise StreamcheckError(f"--recording would overwrite {recording}: give it another name")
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
        caveat = _write_recording(session, analysis, recording) if recording else ""
    input_options = {
        "--stream": [str(stream)] if stream else [],
        "--server-parser": [server_parser] if server_parser else [],
        "--request": [Path(request).name] if request else [],
        "--tokenizer": [_without_folder(tokenizer)] if tokenizer else [],
        "--family": [_without_folder(family)] if family else [],
    }
    replay_options = {
        "--parser": [replay.parser_name for replay in analysis.replays],
        "--plugin": [Path(each).name for each in plugin or ()],
        "--stream-interval": [str(stream_interval)] if stream_interval else [],
        "--stop": ["x" * len(each) if redacted else each for each in stop or ()],
        "--steps": [steps] if steps else [],
        "--max-tokens": [str(max_tokens)] if max_tokens else [],
    }
    given = [source, *["--raw"] * raw, *options.as_arguments(input_options)]
    given = [recording.name] if recording else given  # It holds all that those options gave.
    command = shlex.join(["streamcheck", "replay", *given, *options.as_arguments(replay_options)])
    sent = None if request else _recorded_request(file, analysis)
    built = build_report(analysis, command, redacted=redacted, sent=sent)
    write_new(path, _FORMATTERS[path.suffix.lower()](built), force=force)
    reminder = "" if redacted else " It includes the prompt: use --redact to leave that out."
    written = f"{path} and {recording}" if recording else path
    Terminal().paragraph(f"Wrote {written}.{reminder}{caveat}")
    for replay in (each for each in analysis.replays if each.failed):
        print_error(f"{file}: cannot replay {replay.parser_name}: {replay.not_replayed}")


def _write_recording(session: Session, analysis: Analysis, path: Path) -> str:
    """Write the redacted recording and check it. Return a sentence if its faults are others."""
    if isinstance(analysis.loaded, RawText):
        raise StreamcheckError("plain text has no recording to redact: leave out --recording")
    write_masked_recording(analysis, path)
    masked = session.analyse(Loader(session.families).load(str(path)))
    before, after = (
        {finding.rule for finding in each.result.findings if finding.severity != "note"}
        for each in (analysis, masked)
    )
    changes = [
        f"{verb} {', '.join(sorted(rules))}"
        for verb, rules in (("lacks", before - after), ("adds", after - before))
        if rules
    ]
    advice = "Say so in the issue, or record the fault again with a prompt that you can share."
    return f" Masked, the recording {' and '.join(changes)}. {advice}" if changes else ""


def _recorded_request(file: str, analysis: Analysis) -> SentRequest | None:
    """A loaded request has the shape of chat completions, but curl must send the original."""
    stream = analysis.stream
    if not (stream and stream.is_recording and stream.request.known) or file == "-":
        return None
    return SentRequest(stream.dialect, read_request_file(file).body)


def _without_folder(location: str) -> str:
    """Shorten a local path. A Hugging Face name such as Qwen/Qwen3-0.6B needs both its parts."""
    return Path(location).name if Path(location).exists() else location
