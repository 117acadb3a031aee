"""The `capture` command: records a stream from a server or from a local vLLM."""

import os
import threading
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from streamcheck.analysis.session import Session
from streamcheck.commands import options, server_options
from streamcheck.commands.help_pages import CommandWithHelp
from streamcheck.engines.parser_under_test import STEP_SECONDS
from streamcheck.engines.specs import parse_engine_name
from streamcheck.errors import StreamcheckError
from streamcheck.sources.files import read_tools
from streamcheck.views.console import working

_ENGINE_ARGUMENTS = "streamcheck.engine_arguments"


class Command(CommandWithHelp):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """With `--local`, keep what follows `--` for vLLM, so that it is not read as PROMPT."""
        separator = args.index("--") if "--" in args else len(args)
        if any(word.partition("=")[0] == "--local" for word in args[:separator]):
            args, ctx.meta[_ENGINE_ARGUMENTS] = args[:separator], args[separator + 1 :]
        return super().parse_args(ctx, args)


def capture(
    context: typer.Context,
    prompt: Annotated[
        str | None,
        typer.Argument(
            metavar="[PROMPT]", help="The user's message, or - to read it from standard input."
        ),
    ] = None,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help=server_options.URL_HELP)
    ] = None,
    api_name: Annotated[
        server_options.ApiName | None, server_options.api_option("--url or --request")
    ] = None,
    local: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL",
            help="Run this model in a local vLLM, with no server. Arguments after -- go to vLLM.",
        ),
    ] = None,
    engine: Annotated[
        str | None,
        typer.Option(
            metavar="vllm@VENV",
            help="The vLLM that --local runs. Default: the one in the active environment.",
        ),
    ] = None,
    prompts: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Send each line of this file, a prompt or a request body, and record each reply.",
        ),
    ] = None,
    path: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE|DIR",
            help="The file or folder to record in. Default: capture-DATE-TIME.jsonl.",
        ),
    ] = None,
    force: options.Force = False,
    model: server_options.Model = None,
    request: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|DIR",
            help="Send the request in this JSON file or recording, or that of each recording in "
            "this folder. Other options override it.",
        ),
    ] = None,
    system: Annotated[str | None, typer.Option(metavar="TEXT", help="The system prompt.")] = None,
    tools: Annotated[
        str | None, typer.Option(metavar="FILE", help="A JSON file with the list of tools.")
    ] = None,
    tool_choice: Annotated[
        str | None,
        typer.Option(
            metavar="CHOICE", help="The tool choice: auto, none, required or a tool's name."
        ),
    ] = None,
    stop: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TEXT", help="A stop string. Repeatable. '' removes those of --request."
        ),
    ] = None,
    temperature: Annotated[
        float | None, typer.Option(metavar="X", help="The sampling temperature.")
    ] = None,
    top_p: Annotated[
        float | None,
        typer.Option(metavar="X", help="The cumulative probability for top-p sampling."),
    ] = None,
    top_k: Annotated[
        int | None, typer.Option(metavar="N", help="Sample only from the N most likely tokens.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="The random seed for sampling.")
    ] = None,
    max_tokens: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Generate at most N tokens.")
    ] = None,
    choices: Annotated[
        int | None,
        typer.Option("-n", metavar="N", min=1, help="The number of choices to generate."),
    ] = None,
    extra: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="Set any other request field, or several with a JSON object. Repeatable.",
        ),
    ] = None,
    header: server_options.Headers = None,
    timeout: Annotated[
        float,
        typer.Option(
            metavar="SECONDS",
            callback=options.seconds,
            help="Give up if nothing arrives for this long.",
        ),
    ] = 300,
    twin: Annotated[
        bool,
        typer.Option(
            "--twin", help="Send the request again without streaming, and record that reply too."
        ),
    ] = False,
    in_tui: Annotated[
        bool, typer.Option("--tui", help="Show the stream in the debugger as it arrives.")
    ] = False,
    parser: options.Parsers = None,
    plugin: options.Plugins = None,
    step_timeout: options.StepTimeout = STEP_SECONDS,
    tokenizer: options.Tokenizer = None,
    family: options.FamilySource = None,
    server_parser: options.ServerParser = None,
    output: options.FormatOption = options.Format.TEXT,
) -> None:
    """Record a live stream, and show it as it arrives.

    The API key is read from OPENAI_API_KEY, ANTHROPIC_API_KEY or OLLAMA_API_KEY, depending on the
    API. It is never recorded.

    Example: streamcheck capture "What is two plus three?" --url localhost:8000 -o sum.jsonl

    Example: streamcheck capture --request streams --url localhost:8001 -o again

    Example: streamcheck capture "Hello" --local Qwen/Qwen3-0.6B -p qwen3 -- --stream-interval 4
    """
    # These import httpx, which would slow down --help and shell completion.
    from streamcheck.capture.body import (
        BodyOptions,
        build_body,
        build_headers,
        read_prompt,
        read_prompts,
    )
    from streamcheck.capture.local import LocalCapture
    from streamcheck.capture.output_paths import path_for_recording, paths_for_prompts
    from streamcheck.capture.request_file import (
        RequestFile,
        choose_address,
        choose_api,
        read_request_file,
    )
    from streamcheck.capture.request_folder import RecordedRequest, requests_in
    from streamcheck.commands.capture_jobs import (
        CaptureJob,
        CaptureWatcher,
        JobRunner,
        Outgoing,
        Resending,
        Target,
    )

    server_only_options = {
        "--url": url,
        "--model": model,
        "--header": header,
        "--twin": twin,
        "--tokenizer": tokenizer,
        "--server-parser": server_parser,
    }
    if local and (misplaced := options.first_given(server_only_options)):
        raise StreamcheckError(
            f"{misplaced} is for a server, and cannot be used with --local: leave it out"
        )
    if engine and not local:
        raise StreamcheckError("--engine needs --local MODEL")
    engine_name = parse_engine_name(engine or "vllm")
    if engine_name.engine != "vllm":
        raise StreamcheckError("--local runs only vLLM: give --engine vllm@VENV or vllm@VERSION")
    if prompts and prompt is not None:
        raise StreamcheckError("give a PROMPT or --prompts, not both")
    folder = request if request and os.path.isdir(request) else None  # noqa: PTH112
    if folder and (prompts or prompt is not None):
        raise StreamcheckError("--request FOLDER has its own prompts: leave the others out")
    families = options.build_families(family, tokenizer or local)
    session = Session(plugin or (), step_timeout, working, families)
    server_config = session.server_config(server_parser)

    values: dict[str, Any] = {
        "model": model,
        "system": system,
        "tool_choice": tool_choice or None,
        "tools": read_tools(tools) if tools else None,
        "stop": stop,
        "n": choices,
        "temperature": temperature,
        "top_p": top_p,
        "top_k": top_k,
        "seed": seed,
        "max_tokens": max_tokens,
    }
    values = {name: value for name, value in values.items() if value is not None}

    def prepare(request_file: RequestFile) -> tuple[Outgoing, BodyOptions]:
        """Return the file's request as it is, and the options to apply to it."""
        api = choose_api(api_name, url, request_file)
        if local and api.dialect != "chat":
            raise StreamcheckError(f"--local takes a chat request, and this one is for {api.path}")
        target = None
        if not local:
            address = choose_address(url, api, request_file)
            target = Target(address, api, build_headers(header or (), api))
        body = dict(request_file.body)
        recorded_model = body.pop("model", None) if request_file.recording_header else None
        return Outgoing(body, target, recorded_model), BodyOptions(api, values, extra or ())

    def resend(recorded: RecordedRequest) -> Outgoing:
        base, body_options = prepare(recorded.read())
        return base._replace(body=build_body(None, base.body, body_options))

    resending = None
    if folder:
        output_folder, found = requests_in(folder, path, force)
        jobs = [CaptureJob(partial(resend, each), each.path) for each in found]
        resending = Resending(folder, output_folder)
    else:
        base, body_options = prepare(read_request_file(request) if request else RequestFile())
        if prompts:
            by_line = read_prompts(prompts, base.body, body_options)
            bodies, paths = list(by_line.values()), paths_for_prompts(path, list(by_line), force)
        else:
            bodies = [build_body(read_prompt(prompt), base.body, body_options)]
            paths = [path_for_recording(path, force)]
        preparers = (partial(base._replace, body=body) for body in bodies)
        jobs = list(map(CaptureJob, preparers, paths))

    stopped = threading.Event()

    def record(watcher: CaptureWatcher | None = None) -> int:
        if local:
            session.pool.use_full_install(engine_name)
        parsers = session.parsers(parser or ())
        runner = JobRunner(
            session=session,
            jobs=jobs,
            overwrite=force,
            parsers=parsers,
            as_json=output is options.Format.JSON,
            stop=stopped,
            watcher=watcher,
            resending=resending,
        )
        if local:
            arguments = context.meta[_ENGINE_ARGUMENTS]
            return runner.run_locally(
                LocalCapture(session, engine_name, local, arguments, parsers, timeout, stopped)
            )
        return runner.run_on_server(
            timeout=timeout,
            tokenizer=tokenizer,
            server_parser=server_config.name if server_config else None,
            twin=twin,
        )

    with session:
        if in_tui:
            from streamcheck.commands.tui import watch_capture

            raise typer.Exit(watch_capture(record, stopped, session, parser or ()))
        raise typer.Exit(record())
