"""The options that several commands share, and the functions that read their values."""

import os
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from streamcheck.errors import StreamcheckError
from streamcheck.model.finding import SEVERITIES, Finding
from streamcheck.model.schedule import Schedule, parse_sizes
from streamcheck.sources.family_options import families_for
from streamcheck.sources.loading import Loader, load_request
from streamcheck.views.console import print_error
from streamcheck_parsers.family_table import FamilyTable


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


class ResultFormat(StrEnum):
    """The formats of the commands that pass or fail."""

    TEXT = "text"
    JSON = "json"
    JUNIT = "junit"
    GITHUB = "github"


class FailOn(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"

    def is_met_by(self, findings: Iterable[Finding]) -> bool:
        """Say whether any finding is at least this severe."""
        limit = SEVERITIES.index(self.value)
        return any(SEVERITIES.index(finding.severity) <= limit for finding in findings)


FormatOption = Annotated[
    Format,
    typer.Option(
        "--format",
        metavar="FORMAT",
        case_sensitive=False,
        help="text, or json (one object on each line).",
    ),
]
ResultFormatOption = Annotated[
    ResultFormat,
    typer.Option(
        "--format",
        metavar="FORMAT",
        case_sensitive=False,
        help="text, json (one object on each line), junit (XML) or github (annotations).",
    ),
]
ServerParser = Annotated[
    str | None,
    typer.Option(
        metavar="SPEC",
        help="The server's reasoning and tool parsers, such as qwen3+hermes. By default they are "
        "inferred from the stream.",
    ),
]
Tokenizer = Annotated[
    str | None,
    typer.Option(
        metavar="NAME|DIR", help="The model's tokenizer, as a Hugging Face name or a folder."
    ),
]
FamilySource = Annotated[
    str | None,
    typer.Option(
        "--family",
        metavar="SOURCE",
        help="The model's format: a built-in name, a family file, a chat template, a "
        "tokenizer_config.json, a GGUF file, or a model's folder or Hugging Face name. By default "
        "it is detected.",
    ),
]
SavedRequest = Annotated[
    str | None,
    typer.Option(
        "--request",
        metavar="FILE",
        help="The JSON request that produced a saved stream. By default, NAME.request.json beside "
        "the stream is used. For a sample or a scenario, the fields to change in its request.",
    ),
]
Raw = Annotated[
    bool,
    typer.Option(
        "--raw", help="Read FILE as the plain text that a model generated, not as a stream."
    ),
]
StreamNumber = Annotated[
    int | None,
    typer.Option(
        "--stream",
        min=1,
        metavar="N",
        help="In a file that has several streams, read only this one. They are counted from 1.",
    ),
]
JobCount = Annotated[
    int | None,
    typer.Option(
        "--jobs",
        min=1,
        max=256,
        metavar="N",
        help="Use up to this many processes. By default, one for each core that is free to use.",
    ),
]
FILES_HELP = "Recordings, saved streams, folders of them, sample names, or - for standard input."
OptionalFiles = Annotated[list[str] | None, typer.Argument(metavar="[FILE]...", help=FILES_HELP)]
Force = Annotated[bool, typer.Option("--force", help="Overwrite existing output files.")]
Parsers = Annotated[
    list[str] | None,
    typer.Option(
        "--parser",
        "-p",
        metavar="SPEC",
        help="Replay this parser on the steps, such as reference, vllm:qwen3+hermes or "
        "my_parser.py:MyParser. Repeatable.",
    ),
]
Plugins = Annotated[
    list[str] | None,
    typer.Option(
        "--plugin",
        "--reasoning-parser-plugin",
        "--tool-parser-plugin",
        metavar="FILE",
        help="Load a Python file that registers more parsers with the engine. Repeatable.",
    ),
]


def seconds(value: float) -> float:
    """Validate a timeout option."""
    if not 0 < value <= 1e6:
        raise typer.BadParameter("it must be above 0 and at most a million seconds")
    return value


StepTimeout = Annotated[
    float,
    typer.Option(
        metavar="SECONDS",
        callback=seconds,
        help="Stop a parser that takes longer than this on one step.",
    ),
]
StreamInterval = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="N",
        help="Simulate vLLM's --stream-interval, which puts N tokens in each step.",
    ),
]
WhatIfStops = Annotated[
    list[str] | None,
    typer.Option(
        metavar="TEXT",
        help="Simulate this stop string in place of the request's, or '' for none. Repeatable.",
    ),
]
StepSizes = Annotated[
    str | None,
    typer.Option(
        metavar="SIZES",
        help="Simulate steps of these sizes. For example, 1x13,2 is 13 steps of one token, then a "
        "step of two.",
    ),
]
MaxTokens = Annotated[
    int | None,
    typer.Option(
        min=1, metavar="N", help="Simulate a token limit, which truncates the reply after N tokens."
    ),
]


def build_what_if(
    interval: int | None, stops: list[str] | None, steps: str | None, max_tokens: int | None
) -> Schedule:
    """Return the schedule for `--stream-interval`, `--stop`, `--steps` and `--max-tokens`."""
    if steps is not None and interval:
        raise StreamcheckError("give --steps or --stream-interval, not both")
    return Schedule(
        sizes=None if steps is None else parse_sizes(steps),
        interval=interval,
        stop=None if stops is None else tuple(stops),
        max_tokens=max_tokens,
    )


def build_families(family: str | None, tokenizer: str | None) -> FamilyTable:
    """Return the families to judge by, given `--family` and `--tokenizer`."""
    return families_for(family, tokenizer, print_error)


def build_loader(
    families: FamilyTable,
    files: Sequence[str] | None,
    request: str | None,
    tokenizer: str | None,
    raw: bool = False,
    parser_specs: Sequence[str] | None = None,
    stream: int | None = None,
) -> Loader:
    """Return the loader for `--request`, `--tokenizer`, `--raw` and `--stream`."""
    if raw and not files:
        raise StreamcheckError("--raw needs a FILE, or - for standard input")
    return Loader(
        families,
        request=load_request(request),
        tokenizer=tokenizer,
        raw=raw,
        stream=stream,
        parser_specs=parser_specs or (),
        notify=print_error,
    )


def refuse_overwriting(*paths: Path | None, force: bool) -> None:
    """Raise if an output file exists. Call it first, so that no work is done in vain."""
    for path in paths:
        if path and not force and os.path.lexists(path):
            raise StreamcheckError(f"{path} exists: pass --force to overwrite it")


def first_given(values_by_flag: Mapping[str, object]) -> str | None:
    """Return the first of these flags that has a value."""
    return next((flag for flag, value in values_by_flag.items() if value), None)


def as_arguments(values_by_flag: Mapping[str, Sequence[str]]) -> list[str]:
    """Write options as command-line arguments, with a flag repeated for each of its values."""
    arguments = []
    for flag, values in values_by_flag.items():
        for value in values:
            arguments += [flag, value]
    return arguments
