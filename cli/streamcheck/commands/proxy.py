"""The `proxy` command: records and checks the streams between a client and its server."""

import gc
import shlex
from contextlib import closing
from ipaddress import ip_address
from typing import Annotated

import typer

from streamcheck.analysis.session import Session
from streamcheck.commands import options, server_options
from streamcheck.model.model_family import model_family_in
from streamcheck.model.wording import count
from streamcheck.tokens.pretrained import load_tokenizer

_OBJECTS_BETWEEN_COLLECTIONS = 2000


def proxy(
    url: Annotated[
        str, typer.Option("--url", metavar="URL", help="The server to forward requests to.")
    ],
    port: server_options.Port = server_options.DEFAULT_PORT,
    folder: Annotated[
        str, typer.Option("--output", "-o", metavar="DIR", help="The folder for the recordings.")
    ] = "streams",
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The address to listen on.")
    ] = "127.0.0.1",
    only_faulty: Annotated[
        bool,
        typer.Option(
            "--only-faulty", help="Keep only the streams that have an error or a warning."
        ),
    ] = False,
    token_ids: Annotated[
        bool, typer.Option("--token-ids", help="Add the fields that ask the server for token IDs.")
    ] = False,
    check_timeout: Annotated[
        float,
        typer.Option(
            metavar="SECONDS", min=0.1, help="Give up checking a stream after this many seconds."
        ),
    ] = 60,
    tokenizer: options.Tokenizer = None,
    family: options.FamilySource = None,
    server_parser: options.ServerParser = None,
    output: options.FormatOption = options.Format.TEXT,
) -> None:
    """Record the streams between a real client and its server.

    Point the client's base URL at the proxy, and work as usual. Ctrl-C stops the proxy.

    Example: streamcheck proxy --url localhost:8000 --port 8787 -o streams --token-ids
    """
    # These import httpx and uvicorn, which would slow down --help and shell completion.
    from streamcheck.capture.address import display_url
    from streamcheck.proxy.checker import Checker
    from streamcheck.proxy.folder import RecordingFolder
    from streamcheck.proxy.log import Log
    from streamcheck.proxy.open_files import raise_open_file_limit
    from streamcheck.proxy.recorder import Recorder
    from streamcheck.proxy.relay import Relay
    from streamcheck.proxy.serving import listen, new_client, serve
    from streamcheck.proxy.token_ids import TokenIdNegotiator
    from streamcheck.proxy.upstream import Upstream

    upstream, client = Upstream(url), new_client()
    families = options.build_families(family, tokenizer)
    server_config = Session(families=families).server_config(server_parser)
    if tokenizer is not None:
        load_tokenizer(tokenizer)  # A wrong name must fail at start-up, not at the first stream.
    raise_open_file_limit()
    # The other commands collect rarely, for speed. Here each request leaves a few objects in a
    # cycle, and they can hold megabytes. Freezing the modules keeps each collection short.
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    with (
        listen(host, port, upstream.url) as listener,
        closing(Log(as_json=output is options.Format.JSON)) as log,
        closing(RecordingFolder(folder)) as recordings,
        closing(
            Checker(
                recordings,
                tokenizer=tokenizer,
                model_family=model_family_in(families),
                deadline_seconds=check_timeout,
                only_faulty=only_faulty,
                show_outcome=log.show_outcome,
                notify=log.notify,
            )
        ) as checker,
    ):
        parser_name = server_config.name if server_config else None
        recorder = Recorder(recordings, parser_name, checker.submit, log.notify)
        bound_address, port = listener.getsockname()[:2]

        def announce() -> None:
            url_host = f"[{bound_address}]" if ":" in bound_address else bound_address
            proxy_url = f"http://{url_host}:{port}{upstream.path_prefix.decode()}"
            log.notify(f"Listening on {proxy_url} and forwarding to {display_url(upstream.url)}")
            log.notify("In the client's base URL, replace the server's address with the proxy's.")
            log.notify(f"Recording in {folder} until Ctrl-C.")
            if not ip_address(bound_address).is_loopback:
                log.notify(
                    "Anyone who can reach this port can use the server, and keys are not encrypted."
                )

        relay = Relay(
            upstream=upstream,
            client=client,
            recorder=recorder,
            token_id_negotiator=TokenIdNegotiator(log.notify) if token_ids else None,
            notify=log.notify,
        )
        serve(relay, listener, on_ready=announce, skip_checks=checker.close)
        recorder.close()
        checker.finish()
        browse = f". To browse: streamcheck tui {shlex.quote(folder)}"
        kept_count = recordings.kept_count
        log.notify(f"{count(kept_count, 'recording')} kept{browse if kept_count else ''}")
    if log.has_lost_output:
        raise typer.Exit(2)
