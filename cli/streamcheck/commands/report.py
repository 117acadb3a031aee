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
from streamcheck.commands.judging import Judge, Pages, Results
from streamcheck.engines.parser_under_test import STEP_SECONDS
from streamcheck.errors import StreamcheckError
from streamcheck.model.inputs import RawText
from streamcheck.reporting.documents import as_html, as_markdown
from streamcheck.reporting.folders import build_folder_report
from streamcheck.reporting.masked_recording import write_masked_recording
from streamcheck.reporting.sections import Report, SentRequest, build_report
from streamcheck.sources.files import write_new
from streamcheck.sources.loading import Loader
from streamcheck.traffic.verdict import Verdict
from streamcheck.views.console import Terminal, print_error, working

_FORMATTERS = {".md": as_markdown, ".html": as_html}


def report(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="A recording, a saved stream, a folder of them, a sample name, or - for standard "
            "input.",
        ),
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
    force: options.Force = False,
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
    """Write a bug report on a stream, as Markdown or HTML.

    The report has the fault and its cause, the expected and the actual reply, the request as a curl
    command, the server's version and flags, and the chunks around the fault. For a folder, it
    counts the streams with each diagnosis, and has all that for the first of them.

    Example: streamcheck report stop-leak -o bug.md --redact --recording bug.jsonl
    """
    if path.suffix.lower() not in _FORMATTERS:
        raise StreamcheckError(f"{path}: the report's name must end in .md or .html")
    if recording and not redacted:
        raise StreamcheckError("--recording writes a redacted copy: add --redact, or attach FILE")
    options.refuse_overwriting(path, recording, force=force)
    if recording and recording.resolve() in (Path(file).resolve(), path.resolve()):
        raise StreamcheckError(f"--recording would overwrite {recording}: give it another name")
    is_folder = os.path.isdir(file)  # noqa: PTH112 - pathlib can raise.
    if is_folder and (recording or stream):
        flag = "--recording" if recording else "--stream"
        raise StreamcheckError(f"{flag} is for one file: name a recording in {file}")
    input_options = {
        "--server-parser": [server_parser] if server_parser else [],
        "--request": [Path(request).name] if request else [],
        "--tokenizer": [_without_folder(tokenizer)] if tokenizer else [],
        "--family": [_without_folder(family)] if family else [],
    }
    replay_options = {
        "--plugin": [Path(each).name for each in plugin or ()],
        "--stream-interval": [str(stream_interval)] if stream_interval else [],
        "--stop": ["x" * len(each) if redacted else each for each in stop or ()],
        "--steps": [steps] if steps else [],
        "--max-tokens": [str(max_tokens)] if max_tokens else [],
    }
    what_if = options.build_what_if(stream_interval, stop, steps, max_tokens)
    families = options.build_families(family, tokenizer)
    with Session(plugin or (), step_timeout, working, families) as session:
        loader = options.build_loader(
            session.families, [file], request, tokenizer, raw, parser, stream
        )
        server_config = session.server_config(server_parser)

        def analyse(name: str, number: int | None) -> Analysis:
            # A report gets shared, so it shows file names without their folders.
            source = Path(name).name if os.path.isfile(name) else name  # noqa: PTH113
            loaded = replace(replace(loader, stream=number).load(name), source=source)
            analysis = session.analyse(
                loaded, server_config, session.parsers(parser or ()), what_if
            )
            for replay in (each for each in analysis.replays if each.failed):
                print_error(f"{name}: cannot replay {replay.parser_name}: {replay.not_replayed}")
            return analysis

        def build(name: str, number: int | None, analysis: Analysis) -> Report:
            own_options = {"--stream": [str(number)] if number else [], **input_options}
            given = [analysis.loaded.source, *["--raw"] * raw]
            if recording:  # It holds all that the options about the input gave.
                given, own_options = [recording.name], {}
            parsers = {"--parser": [replay.parser_name for replay in analysis.replays]}
            words = [*given, *options.as_arguments(parsers | replay_options | own_options)]
            command = shlex.join(["streamcheck", "replay", *words])
            sent = None if request else _recorded_request(name, analysis)
            return build_report(analysis, command, redacted=redacted, sent=sent)

        def build_example(verdict: Verdict) -> Report:
            number = verdict.position.number if verdict.position.total > 1 else None
            analysis = verdict.applied_to(analyse(verdict.source, number))
            return build(verdict.source, number, analysis)

        caveat, unread_count = "", 0
        if is_folder:
            with Results(Judge(loader, server_config, (), Pages.NONE)) as results:
                results.judge_all([file])
            if not results.verdicts:
                raise StreamcheckError(f"{file}: no stream could be read: name another folder")
            unread_count = results.omissions.unreadable
            built = build_folder_report(
                results.verdicts, results.omissions, build_example, redacted=redacted
            )
        else:
            analysis = analyse(file, stream)
            caveat = _write_recording(session, analysis, recording) if recording else ""
            built = build(file, stream, analysis)
    write_new(path, _FORMATTERS[path.suffix.lower()](built), force=force)
    reminder = "" if redacted else " It includes the prompt: use --redact to leave that out."
    written = f"{path} and {recording}" if recording else path
    Terminal().paragraph(f"Wrote {written}.{reminder}{caveat}")
    if unread_count:
        raise typer.Exit(2)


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
