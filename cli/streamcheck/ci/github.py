"""Writes GitHub Actions' workflow commands, which the runner turns into annotations.

The runner obeys a command on any line of a step's output. So stream text appears only as the
escaped data of our own commands, each of which is one line.
"""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from streamcheck.ci.cases import Case, unchecked_count
from streamcheck.model.wording import visible

_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}
_IN_MESSAGE = str.maketrans({"%": "%25"})
_IN_PROPERTY = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})


def as_annotations(command: str, cases: Sequence[Case]) -> str:
    """A note gets no annotation unless it fails, as GitHub shows only ten of each level."""
    statuses = Counter(case.status for case in cases)
    totals = ", ".join(f"{number:,} {status}" for status, number in sorted(statuses.items()))
    if unchecked := unchecked_count(cases):
        totals += f"; the text of {unchecked:,} could not be checked"
    lines = [line for case in cases for line in _annotations(case)]
    return "\n".join([*lines, f"streamcheck {command}: {totals or 'nothing to check'}", ""])


def _annotations(case: Case) -> Iterator[str]:
    name = f"{case.name} with {case.group}" if case.group else case.name
    if case.error is not None:
        yield _command("error", case, "streamcheck", [f"{name}: {case.error}"])
    for problem in case.problems:
        if problem.fails or problem.severity != "note":
            level = "notice" if problem.is_known else _LEVELS[problem.severity]
            lines = [f"{name}: {problem.headline}", *problem.details]
            yield _command(level, case, f"streamcheck {problem.rule}", lines)


def _command(level: str, case: Case, title: str, lines: Sequence[str]) -> str:
    properties = {"file": _file_in_workspace(case.source), "title": title}
    listed = ",".join(
        f"{key}={visible(value).translate(_IN_PROPERTY)}"
        for key, value in properties.items()
        if value
    )
    message = "%0A".join(visible(line).translate(_IN_MESSAGE) for line in lines)
    return f"::{level} {listed}::{message}"


def _file_in_workspace(source: str | None) -> str | None:
    """GitHub takes a path from the repository's root, whichever folder the step runs in."""
    if not (source and os.path.isfile(source)):  # noqa: PTH113 - pathlib can raise.
        return None
    path, root = Path(source).resolve(), Path(os.environ.get("GITHUB_WORKSPACE", "")).resolve()
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()
