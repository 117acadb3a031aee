"""The options that several commands share."""

from enum import StrEnum
from typing import Annotated

import typer


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


FormatOption = Annotated[
    Format, typer.Option("--format", help="json prints one object a line.", case_sensitive=False)
]
ServerParser = Annotated[
    str | None,
    typer.Option(
        metavar="SPEC", help="How the server was set up, such as qwen3+hermes. Default: inferred."
    ),
]
Tokenizer = Annotated[
    str | None,
    typer.Option(metavar="NAME|DIR", help="The tokenizer that gives the token IDs their text."),
]
SavedRequest = Annotated[
    str | None,
    typer.Option(
        "--request",
        metavar="FILE",
        help="The request of a saved stream. Default: NAME.request.json beside it.",
    ),
]
FILES_HELP = "Recordings, saved streams, names of samples, or - for standard input."
