import threading
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from streamcheck.analysis.session import Session
from streamcheck.commands import options
from streamcheck.engines.specs import parse_engine_name
from streamcheck.errors import StreamcheckError
from streamcheck.sources.files import read_tools
from streamcheck.views.console import working
from streamcheck.wire import DIALECTS

_ENGINE_ARGUMENTS = "streamcheck.engine_arguments"
ApiName = StrEnum("ApiName", list(DIALECTS))  # type: ignore[misc]


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Keep what follows `--` for the engine: otherwise its first word could pass for PROMPT."""
        cut = args.index("--") if "--" in args else len(args)
        if any(word.partition("=")[0] == "--local" for word in args[:cut]):
            args, ctx.meta[_ENGINE_ARGUMENTS] = args[:cut], args[cut + 1 :]
        return super().parse_args(ctx, args)


def capture(
    context: typer.Context,
    prompt: Annotated[
        str | None, typer.Argument(metavar="[PROMPT]", help="The user's message, or - to read it.")
    ] = None,
    url: Annotated[
        str | None,
        typer.Option(
            "--url",
            metavar="URL",
            help="The server. Default: OPENAI_BASE_URL, or the API's own variable.",
        ),
    ] = None,
    api_name: Annotated[
        ApiName | None,
        typer.Option(
            "--api",
            case_sensitive=False,
            help="Default: the URL's or the request's, or chat.",
        ),
    ] = None,
    local: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Run this model in vLLM. Engine arguments follow --."),
    ] = None,
    engine: Annotated[
        str | None,
        typer.Option(metavar="vllm@VENV", help="The vLLM for --local. Default: the active one."),
    ] = None,
    prompts: Annotated[
        str | None, typer.Option(metavar="FILE", help="Many prompts or request bodies, one a line.")
    ] = None,
    path: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE|DIR", help="Where to record. Default: a new name."
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite FILE.")] = False,
    model: Annotated[
        str | None, typer.Option("--model", "-m", metavar="NAME", help="Default: the server's.")
    ] = None,
    request: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="A body or a recording, which options override.",
        ),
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
        float,
        typer.Option(
            metavar="SECONDS", callback=options.seconds, help="The longest silence to wait through."
        ),
    ] = 300,
    twin: Annotated[
        bool, typer.Option("--twin", help="Record the non-streamed reply too.")
    ] = False,
    in_tui: Annotated[bool, typer.Option("--tui", help="Show it in the debugger.")] = False,
    parser: options.Parsers = None,
    plugin: options.Plugins = None,
    tokenizer: options.Tokenizer = None,
    server_parser: options.ServerParser = None,
    output: options.FormatOption = options.Format.TEXT,
) -> None:
    """Record a live stream, and show it as it arrives.

    The key is taken from OPENAI_API_KEY, ANTHROPIC_API_KEY or OLLAMA_API_KEY, whichever is the
    API's own, and is never recorded.

    Example: streamcheck capture "What is two plus three?" --url localhost:8000 -o sum.jsonl

    Example: streamcheck capture "Hello" --local Qwen/Qwen3-0.6B -p qwen3 -- --stream-interval 4
    """
    # These need httpx, which help and completion must not pay for.
    from streamcheck.capture.body import (
        BodyOptions,
        build_body,
        build_headers,
        read_prompt,
        read_prompts,
    )
    from streamcheck.capture.given import Given, find_address, find_api, read_given
    from streamcheck.capture.local import LocalCapture
    from streamcheck.capture.targets import many_paths, one_path
    from streamcheck.commands.capture_jobs import Job, Jobs, Watcher

    for_server = {
        "--url": url,
        "--model": model,
        "--header": header,
        "--twin": twin,
        "--tokenizer": tokenizer,
        "--server-parser": server_parser,
    }
    if local and (misplaced := next((flag for flag, value in for_server.items() if value), None)):
        raise StreamcheckError(f"{misplaced} is for a server, and --local runs none")
    if engine and not local:
        raise StreamcheckError("--engine goes with --local MODEL")
    given = read_given(request) if request else Given()
    api = find_api(api_name, url, given)
    if local and api.dialect != "chat":
        raise StreamcheckError(f"--local takes a chat request, and this one is for {api.path}")
    address = None if local else find_address(url, api, given)
    engine_name = parse_engine_name(engine or "vllm")
    if engine_name.engine != "vllm":
        raise StreamcheckError("--local runs only vLLM")
    if prompts and prompt is not None:
        raise StreamcheckError("give a PROMPT or --prompts, not both")
    session = Session(plugin or (), progress=working)
    server_config = session.server_config(server_parser)
    headers = {} if local else build_headers(header or (), api)

    values: dict[str, Any] = {"model": model, "system": system, "tool_choice": tool_choice or None}
    values |= {"tools": read_tools(tools) if tools else None, "stop": stop, "n": choices}
    values |= {"temperature": temperature, "top_p": top_p, "top_k": top_k, "seed": seed}
    values |= {"max_tokens": max_tokens}
    shared = BodyOptions(api, {n: v for n, v in values.items() if v is not None}, extra or ())
    base = dict(given.body)
    recorded_model = base.pop("model", None) if given.header else None
    if prompts:
        bodies = read_prompts(prompts, base, shared)
        work = list(map(Job, bodies.values(), many_paths(path, list(bodies), force)))
    else:
        work = [Job(build_body(read_prompt(prompt), base, shared), one_path(path, force))]

    stopped = threading.Event()

    def record(watcher: Watcher | None = None) -> int:
        parsers = session.parsers(parser or ())
        jobs = Jobs(session, work, force, parsers, output is options.Format.JSON, stopped, watcher)
        if address is None:
            arguments = context.meta[_ENGINE_ARGUMENTS]
            return jobs.from_engine(
                LocalCapture(
                    session, engine_name, local or "", arguments, parsers, timeout, stopped
                )
            )
        return jobs.from_server(
            address,
            api,
            headers,
            timeout=timeout,
            tokenizer=tokenizer,
            server_parser=server_config.name if server_config else None,
            twin=twin,
            recorded_model=recorded_model,
        )

    with session:
        if in_tui:
            from streamcheck.commands.tui import watch_capture

            raise typer.Exit(watch_capture(record, stopped, session, parser or ()))
        raise typer.Exit(record())
