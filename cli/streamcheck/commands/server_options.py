"""The options of the commands that send requests to a server, or that listen for a client."""

from enum import StrEnum
from typing import Annotated

import typer
from typer.models import OptionInfo

from streamcheck.wire import DIALECTS

ApiName = StrEnum("ApiName", list(DIALECTS))  # type: ignore[misc]
URL_HELP = (
    "The server's address. Default: OPENAI_BASE_URL, ANTHROPIC_BASE_URL or OLLAMA_HOST, depending "
    "on the API."
)
Model = Annotated[
    str | None,
    typer.Option(
        "--model",
        "-m",
        metavar="NAME",
        help="The model to request. Default: the first that the server lists.",
    ),
]
Headers = Annotated[
    list[str] | None,
    typer.Option(
        "--header",
        "-H",
        metavar="'NAME: VALUE'",
        help="Send this HTTP header, which is never recorded. Repeatable.",
    ),
]
DEFAULT_PORT = 8787
Port = Annotated[
    int,
    typer.Option(metavar="N", min=0, max=65535, help="The port to listen on. 0 picks a free port."),
]


def api_option(inferred_from: str) -> OptionInfo:
    option: OptionInfo = typer.Option(
        "--api",
        metavar="API",
        case_sensitive=False,
        help=f"One of {', '.join(DIALECTS)}. Default: inferred from {inferred_from}, or else chat.",
    )
    return option
