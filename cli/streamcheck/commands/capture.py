import os
import shlex
from contextlib import closing
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from streamcheck.commands import options
from streamcheck.errors import StreamcheckError
from streamcheck.judge.analysis import Analysis, analyse
from streamcheck.judge.publish import publish
from streamcheck.model.wording import visible
from streamcheck.sources.loading import load_stream
from streamcheck.specs import setup_of
from streamcheck.views.console import Terminal
from streamcheck.views.json_lines import show_json
from streamcheck.views.live import LiveView
from streamcheck.views.pages import show_check

_INTERRUPTED = 130


def capture(
    prompt: Annotated[
        str | None, typer.Argument(metavar="[PROMPT]", help="The user's message, or - to read it.")
    ] = None,
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", envvar="OPENAI_BASE_URL", help="The server."),
    ] = None,
    path: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="The recording. Default: a new name."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite FILE.")] = False,
    model: Annotated[
        str | None, typer.Option("--model", "-m", metavar="NAME", help="Default: the server's.")
    ] = None,
    request: Annotated[
        str | None, typer.Option(metavar="FILE", help="A whole request body. Options override it.")
    ] = None,
    system: Annotated[str | None, typer.Option(metavar="TEXT", help="The system prompt.")] = None,
    tools: Annotated[str | None, typer.Option(metavar="FILE", help="A JSON list of tools.")] = None,
    tool_choice: Annotated[
        str | None, typer.Option(metavar="CHOICE", help="auto, none, required or a tool's name.")
    ] = None,
    stop: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="A stop string. Repeatable.")
    ] = None,
    temperature: Annotated[float | None, typer.Option(metavar="X")] = None,
    top_p: Annotated[float | None, typer.Option(metavar="X")] = None,
    top_k: Annotated[int | None, typer.Option(metavar="N")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N")] = None,
    max_tokens: Annotated[int | None, typer.Option(metavar="N", min=1)] = None,
    choices: Annotated[
        int | None, typer.Option("-n", metavar="N", min=1, help="How many choices.")
    ] = None,
    extra: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE", help="Another body field, or a JSON object. Repeatable."
        ),
    ] = None,
    header: Annotated[
        list[str] | None,
        typer.Option("--header", "-H", metavar="'NAME: VALUE'", help="Never recorded. Repeatable."),
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="The longest silence to wait through.")
    ] = 300,
    twin: Annotated[
        bool, typer.Option("--twin", help="Record the non-streamed reply too.")
    ] = False,
    tokenizer: options.Tokenizer = None,
    server_parser: options.ServerParser = None,
    output: options.FormatOption = options.Format.TEXT,
) -> None:
    """Record a live stream, and show it as it arrives.

    The key is taken from OPENAI_API_KEY, and is never recorded.

    Example: streamcheck capture "What is two plus three?" --url localhost:8000 -o sum.jsonl
    """
    # These need httpx, which the other commands must not pay for.
    from streamcheck.capture.address import parse_address
    from streamcheck.capture.body import build_body, build_headers
    from streamcheck.capture.secrets import Secrets
    from streamcheck.capture.server import Server
    from streamcheck.capture.session import Capture

    if not url:
        raise StreamcheckError("give the server with --url, or set OPENAI_BASE_URL")
    if not 0 < timeout <= 1e6:
        raise StreamcheckError("--timeout takes a number of seconds above 0, and up to a million")
    setup = None if server_parser is None else setup_of(server_parser)
    path = _free_path(path, force)
    address = parse_address(url)
    headers = build_headers(header or (), os.environ.get("OPENAI_API_KEY"))
    body = build_body(
        prompt,
        request_file=request,
        system=system,
        tools_file=tools,
        tool_choice=tool_choice,
        fields={
            "model": model,
            "stop": stop,
            "temperature": temperature,
            "top_p": top_p,
            "top_k": top_k,
            "seed": seed,
            "max_tokens": max_tokens,
            "n": choices,
        },
        extras=extra or (),
    )
    out, aside = Terminal(), Terminal(stderr=True)
    as_json = output is options.Format.JSON
    with closing(Server(address, headers, timeout, Secrets(headers, address.base, body))) as server:
        finished = Capture(
            server=server,
            body=body,
            path=path,
            overwrite=force,
            tokenizer=tokenizer,
            server_parser=setup.name if setup else None,
            twin=twin,
            show=(lambda *_: None) if as_json else LiveView(out).show,
            tell=aside.say,
        ).run()
    analysis = analyse(load_stream(str(path)), setup)
    if as_json:
        show_json(out, publish(analysis))
    else:
        _show_verdict(out, analysis)
    raise typer.Exit(0 if finished else _INTERRUPTED)


def _free_path(path: Path | None, force: bool) -> Path:
    """Settle where the recording goes before anything is sent."""
    if path and str(path) == "-":
        raise StreamcheckError("a recording needs a file: -o - is not one")
    try:
        if path is None or path.is_dir():
            stem = f"capture-{datetime.now():%Y%m%d-%H%M%S}"
            names = (f"{stem}-{n}.jsonl" if n > 1 else f"{stem}.jsonl" for n in count(1))
            return next(new for name in names if not (new := (path or Path()) / name).exists())
        if path.exists() and not path.is_file():
            raise StreamcheckError(f"cannot write {path}: it is not a regular file")
        if path.exists() and not force:
            raise StreamcheckError(f"{path} exists: pass --force to overwrite it")
        if not path.parent.is_dir():
            raise StreamcheckError(f"cannot write {path}: there is no folder {path.parent}")
    except OSError as error:
        raise StreamcheckError(f"cannot write {path}: {error.strerror}") from error
    return path


def _show_verdict(out: Terminal, analysis: Analysis) -> None:
    out.line()
    show_check(out, analysis)
    family = analysis.setup.family
    source = analysis.server.stream.source
    command = f"streamcheck replay {shlex.quote(source)}" + (
        f" --parser {family.name}" if family else ""
    )
    out.line()
    out.say(f"Recorded in {source}. To see it side by side:")
    out.put(Text(f"  {visible(command)}", "bold"))
