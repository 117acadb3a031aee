"""The options that several commands share."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Annotated

import typer

from streamcheck.errors import StreamcheckError
from streamcheck.model.finding import SEVERITIES, Finding
from streamcheck.model.schedule import Schedule, parse_sizes
from streamcheck.rules import RULES
from streamcheck.rules.rule import Rule
from streamcheck.sources.loading import Loader, load_request
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.names import suggest


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


class FailOn(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"

    def is_met_by(self, findings: Iterable[Finding]) -> bool:
        worst = min((SEVERITIES.index(finding.severity) for finding in findings), default=None)
        return worst is not None and worst <= SEVERITIES.index(self.value)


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
Raw = Annotated[bool, typer.Option("--raw", help="FILE is plain model output, not a stream.")]
FILES_HELP = "Recordings, saved streams, folders of them, samples, or - for standard input."
Parsers = Annotated[
    list[str] | None,
    typer.Option("--parser", "-p", metavar="SPEC", help="A parser to replay. Repeatable."),
]
Plugins = Annotated[
    list[str] | None,
    typer.Option(
        "--plugin",
        "--reasoning-parser-plugin",
        "--tool-parser-plugin",
        metavar="FILE",
        help="A Python file that registers parsers with the engine. Repeatable.",
    ),
]


def seconds(value: float) -> float:
    if not 0 < value <= 1e6:
        raise typer.BadParameter("it takes a number of seconds above 0, and up to a million")
    return value


StepTimeout = Annotated[
    float,
    typer.Option(
        metavar="SECONDS", callback=seconds, help="End a parser that spends longer on one step."
    ),
]
StreamInterval = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Step the same tokens N at a time.")
]
WhatIfStops = Annotated[
    list[str] | None,
    typer.Option(
        metavar="TEXT", help="Step them under this stop string, or '' for none. Repeatable."
    ),
]
Steps = Annotated[
    str | None, typer.Option(metavar="SIZES", help="Step them in these sizes, such as 1x13,2.")
]
MaxTokens = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Cut the reply after N tokens.")
]


def what_if(
    interval: int | None, stops: list[str] | None, steps: str | None, max_tokens: int | None
) -> Schedule:
    if steps is not None and interval:
        raise StreamcheckError("give --steps or --stream-interval, not both")
    return Schedule(
        sizes=None if steps is None else parse_sizes(steps),
        interval=interval,
        stop=None if stops is None else tuple(stops),
        max_tokens=max_tokens,
    )


def loader(
    families: FamilyTable,
    files: Sequence[str] | None,
    request: str | None,
    tokenizer: str | None,
    raw: bool = False,
    parser_specs: Sequence[str] | None = None,
) -> Loader:
    """Return the loader for `--request`, `--tokenizer` and `--raw`."""
    if raw and not files:
        raise StreamcheckError("--raw needs a FILE, or - for standard input")
    return Loader(families, load_request(request), tokenizer, raw, parser_specs or ())


def rule_named(name: str) -> Rule:
    if rule := RULES.get(name.strip().lower().replace("_", "-")):
        return rule
    raise StreamcheckError(f"unknown rule {name!r}: {suggest(name, RULES)}")
