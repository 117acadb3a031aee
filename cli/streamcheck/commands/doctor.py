"""The `doctor` command: probes a live server, and says what is wrong and what to change."""

import dataclasses
import os
import threading
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Annotated

import typer

from streamcheck.analysis.session import Session
from streamcheck.ci.baseline import Baseline
from streamcheck.ci.cases import Case
from streamcheck.ci.checks import Policy, cases_of_checkup, entries_of_checkup
from streamcheck.commands import ci_output, options, server_options
from streamcheck.errors import StreamcheckError
from streamcheck.model.checkup import Checkup
from streamcheck.views.console import Terminal, print_error, progress_bar
from streamcheck.views.doctor import show_checkup
from streamcheck.views.json_lines import show_json


def doctor(
    url: Annotated[
        str | None, typer.Argument(metavar="[URL]", help=server_options.URL_HELP)
    ] = None,
    url_option: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="The same as URL, as capture and proxy take it."),
    ] = None,
    api_name: Annotated[server_options.ApiName | None, server_options.api_option("URL")] = None,
    model: server_options.Model = None,
    path: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="DIR",
            help="Keep every recording in this folder. Default: keep those of failed probes, in a "
            "temporary folder.",
        ),
    ] = None,
    force: options.Force = False,
    prompts: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Add a probe for each line of this file: a prompt or a request."
        ),
    ] = None,
    repeat: Annotated[
        int,
        typer.Option(metavar="N", min=1, max=1000, help="Send each probe N times, and give rates."),
    ] = 1,
    max_tokens: Annotated[
        int, typer.Option(metavar="N", min=1, help="The token limit of each request.")
    ] = 1024,
    concurrency: Annotated[
        int, typer.Option(metavar="N", min=1, max=64, help="Send at most N requests at a time.")
    ] = 3,
    header: server_options.Headers = None,
    timeout: Annotated[
        float,
        typer.Option(
            metavar="SECONDS",
            callback=options.seconds,
            help="Give up on a request if nothing arrives for this long.",
        ),
    ] = 300,
    fail_on: Annotated[
        options.FailOn,
        typer.Option(
            metavar="SEVERITY",
            help="Exit with 1 if a finding is at least this severe: error or warning.",
        ),
    ] = options.FailOn.ERROR,
    baseline: ci_output.BaselineFile = None,
    fail_unchecked: ci_output.FailUnchecked = False,
    tokenizer: options.Tokenizer = None,
    family: options.FamilySource = None,
    server_parser: options.ServerParser = None,
    output: options.ResultFormatOption = options.ResultFormat.TEXT,
) -> None:
    """Probe a live server, and say what is wrong and what to change.

    It sends short requests for answers, reasoning, tool calls and JSON, and checks each reply. The
    API key is read from OPENAI_API_KEY, ANTHROPIC_API_KEY or OLLAMA_API_KEY, depending on the API.

    Example: streamcheck doctor localhost:8000
    """
    # These import httpx, which would slow down --help and shell completion.
    from streamcheck.capture.address import address_from_variable, parse_address
    from streamcheck.capture.body import BodyOptions, build_headers, read_prompts
    from streamcheck.capture.remote import choose_model
    from streamcheck.capture.request_file import RequestFile, choose_api
    from streamcheck.capture.server_profiles import OLLAMA
    from streamcheck.doctor.bodies import Defaults
    from streamcheck.doctor.examination import Examination
    from streamcheck.doctor.folder import RecordingFolder
    from streamcheck.doctor.pacing import PacedServer
    from streamcheck.doctor.probes import PROBES, users_probes
    from streamcheck.doctor.report import to_checkup_report
    from streamcheck.doctor.sending import Sender

    if url and url_option:
        raise StreamcheckError("give the server's address once, as URL or as --url")
    url = url or url_option
    api = choose_api(api_name, url, RequestFile())
    if url:
        address = parse_address(url, ollama=api.dialect == "ollama")
    elif from_variable := os.environ.get(api.url_variable):
        address = address_from_variable(from_variable, api)
    else:
        raise StreamcheckError(
            f"give the server's URL, such as localhost:8000, or set {api.url_variable}"
        )
    known = Baseline(baseline, "doctor")
    policy = Policy(fail_on.value, fail_unchecked, known)
    if fail_on is options.FailOn.NOTE:
        raise StreamcheckError("doctor reports only faults, so --fail-on takes error or warning")
    headers = build_headers(header or (), api)
    session = Session(families=options.build_families(family, tokenizer))
    server_config = session.server_config(server_parser)
    probes = list(PROBES)
    if prompts:
        as_written = BodyOptions(dataclasses.replace(api, default_body={}), {}, ())
        probes += users_probes(read_prompts(prompts, {}, as_written))

    # Many requests give the same notice, so each is shown once.
    notify = cache(Terminal(stderr=True).paragraph)
    with (
        RecordingFolder(path, [probe.name for probe in probes], force=force) as folder,
        closing(PacedServer(address, headers, timeout, api, notify)) as server,
    ):
        sender = Sender(
            server=server,
            model=choose_model(server, model, None, notify),
            families=session.families,
            tokenizer=tokenizer,
            server_parser=server_config.name if server_config else None,
            notify=notify,
            stop=threading.Event(),
        )
        examination = Examination(
            session=session,
            sender=sender,
            defaults=Defaults(api, max_tokens, takes_template_kwargs=server.profile is not OLLAMA),
            probes=probes,
            folder=folder,
            repeat=repeat,
            concurrency=concurrency,
            progress=progress_bar,
        )
        notify(examination.describe_plan())
        checkup = examination.run()
        folder.keep_failures_of(checkup)
    is_whole_run = not (checkup.was_interrupted or any(run.is_unanswered for run in checkup.runs))
    entries = entries_of_checkup(checkup)
    baseline_lines = known.settle(policy.worth_saving(entries), is_whole_run=is_whole_run)
    cases = cases_of_checkup(checkup, policy)
    if output is options.ResultFormat.JSON:
        report = to_checkup_report(checkup, keeps_all=folder.keeps_all)
        show_json(Terminal(), ci_output.with_known_marked(report, known, entries))
    elif output is options.ResultFormat.TEXT:
        show_checkup(Terminal(), checkup, examination.failed_replies)
    else:
        ci_output.show_cases(output, "doctor", cases)
    ci_output.show_why_it_fails(output, baseline_lines, cases, fail_unchecked)
    raise typer.Exit(_exit_code(checkup, cases))


def _exit_code(checkup: Checkup, cases: list[Case]) -> int:
    if checkup.was_interrupted:
        return 130
    if unanswered := next((run for run in checkup.runs if run.is_unanswered), None):
        print_error(f"not every probe got a reply: {unanswered.detail}")
        return 2
    return int(any(case.failures for case in cases))
