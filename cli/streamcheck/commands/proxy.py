import os
import shlex
from contextlib import closing
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

import typer

from streamcheck.analysis.session import Session
from streamcheck.commands import options
from streamcheck.errors import StreamcheckError
from streamcheck.model.wording import count
from streamcheck.sources.files import user_path
from streamcheck.tokens.pretrained import load_tokenizer


def proxy(
    url: Annotated[str, typer.Option("--url", metavar="URL", help="The server.")],
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="Where to listen. 0 takes any port.")
    ] = 8787,
    folder: Annotated[
        str, typer.Option("--output", "-o", metavar="DIR", help="Where to record.")
    ] = "streams",
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The address to listen on.")
    ] = "127.0.0.1",
    only_faulty: Annotated[
        bool, typer.Option("--only-faulty", help="Keep only streams with an error or a warning.")
    ] = False,
    token_ids: Annotated[
        bool, typer.Option("--token-ids", help="Ask for token IDs too, if the server has them.")
    ] = False,
    tokenizer: options.Tokenizer = None,
    server_parser: options.ServerParser = None,
    output: options.FormatOption = options.Format.TEXT,
) -> None:
    """Record a real client's streams in passing.

    Point the client's base URL at the proxy, and work as usual. Ctrl-C stops it.

    Example: streamcheck proxy --url localhost:8000 --port 8787 -o streams --token-ids
    """
    # These need httpx and uvicorn, which help and completion must not pay for.
    from streamcheck.capture.address import shown
    from streamcheck.proxy.judge import Judge
    from streamcheck.proxy.log import Log
    from streamcheck.proxy.recorder import Recorder
    from streamcheck.proxy.relay import Relay
    from streamcheck.proxy.serving import listen, new_client, serve
    from streamcheck.proxy.token_ids import TokenIds
    from streamcheck.proxy.upstream import Upstream

    upstream, client = Upstream(url), new_client()
    server_config = Session().server_config(server_parser)
    if tokenizer is not None:
        load_tokenizer(tokenizer)  # So that a wrong name is said now.
    with (
        listen(host, port, upstream.url) as listener,
        closing(Log(as_json=output is options.Format.JSON)) as log,
        closing(Judge(tokenizer)) as judge,
    ):
        recorder = Recorder(
            _private_folder(folder),
            only_faulty,
            server_config.name if server_config else None,
            judge,
            log.show,
            log.tell,
        )
        bound, port = listener.getsockname()[:2]

        def announce() -> None:
            here = f"http://{f'[{bound}]' if ':' in bound else bound}:{port}"
            log.tell(f"Listening on {here}{upstream.prefix.decode()} for {shown(upstream.url)}")
            log.tell("Put that in the place of the server's address in the client's base URL.")
            log.tell(f"Recording in {folder} until Ctrl-C.")
            if not ip_address(bound).is_loopback:
                log.tell(
                    "Whoever reaches this port can use the server, and keys travel as plain text."
                )

        asking = TokenIds(log.tell) if token_ids else None
        serve(Relay(upstream, client, recorder, asking, log.tell), listener, announce)
        browse = f". To browse: streamcheck tui {shlex.quote(folder)}" if recorder.kept else ""
        log.tell(f"{count(len(recorder.kept), 'recording')} kept{browse}")


def _private_folder(name: str) -> Path:
    folder = user_path(name)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StreamcheckError(f"cannot make the folder {name}: {error.strerror}") from error
    if not os.access(folder, os.W_OK | os.X_OK):
        raise StreamcheckError(f"cannot write in the folder {name}")
    return folder
