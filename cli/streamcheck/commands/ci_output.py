"""The options and the output for CI that `check`, `doctor`, `sweep` and `diff` share."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer
from rich.text import Text

from streamcheck.ci.baseline import Baseline, KnownFinding
from streamcheck.ci.cases import INCOMPLETE_RUN, Case, unchecked_count
from streamcheck.commands.options import ResultFormat
from streamcheck.views.console import Terminal

BaselineFile = Annotated[
    Path | None,
    typer.Option(
        "--baseline",
        metavar="FILE",
        help="Fail only on faults that are not in this file. If it is missing, save them there.",
    ),
]
FailUnchecked = Annotated[
    bool,
    typer.Option(
        "--fail-unchecked", help="Exit with 1 if a reply's text could not be checked for losses."
    ),
]


def show_cases(
    output: ResultFormat, command: str, found: Iterable[Case], *, is_whole_run: bool = True
) -> None:
    """Print the cases if the format is one for CI."""
    if output in (ResultFormat.TEXT, ResultFormat.JSON):
        return
    cases = [*found] if is_whole_run else [*found, INCOMPLETE_RUN]
    if output is ResultFormat.JUNIT:
        from streamcheck.ci.junit import as_junit

        Terminal().put_rendered(as_junit(command, cases))
    else:
        from streamcheck.ci.github import as_annotations

        Terminal().put_rendered(as_annotations(command, cases))


def with_known_marked(report: object, baseline: Baseline, entries: Iterable[KnownFinding]) -> Any:
    """With a baseline, add `known` to each finding of a command's JSON object."""
    if not baseline.path:
        return report
    marked = msgspec.to_builtins(report)
    for finding, entry in zip(marked["findings"], entries, strict=True):
        finding["known"] = baseline.knows(entry)
    return marked


def show_why_it_fails(
    output: ResultFormat, baseline_lines: Sequence[str], cases: Sequence[Case], fail_unchecked: bool
) -> None:
    """Say what `--baseline` and `--fail-unchecked` did, since the findings alone do not show it."""
    out = Terminal(stderr=output is not ResultFormat.TEXT)
    for number, line in enumerate(baseline_lines):
        out.paragraph(line, prefix=Text(("" if number else "baseline").ljust(9), "bold"))
    if fail_unchecked and (number := unchecked_count(cases)):
        text = f"the text of {number:,} of {len(cases):,} could not be checked (--fail-unchecked)"
        out.paragraph(text, prefix=Text("failed   ", "bold red"))
