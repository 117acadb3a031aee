"""`diff OLD NEW`: pairs the streams of two files or folders, and compares each pair.

Each file is read twice, first to pair it and then to compare it, so that each job holds only two.
"""

import os
from collections.abc import Collection, Sequence
from functools import partial
from typing import TypeVar

from streamcheck.analysis.check import check
from streamcheck.analysis.result import Analysis
from streamcheck.ci.parsers import case_of_pair
from streamcheck.commands.ci_output import show_cases
from streamcheck.commands.each_file import collecting_failure, expand_folders, require_tokenizer
from streamcheck.commands.options import ResultFormat
from streamcheck.errors import StreamcheckError
from streamcheck.jobs.spreading import Jobs
from streamcheck.jobs.starting import jobs_for_files
from streamcheck.model.stream import Stream
from streamcheck.sources.files import STDIN
from streamcheck.sources.folders import name_in_folder
from streamcheck.sources.loading import Loader
from streamcheck.sources.reopening import Reopener
from streamcheck.traffic.comparing import PairReport, compare
from streamcheck.traffic.pairing import Pair, Recorded, pair_up, recorded_of
from streamcheck.views.console import Terminal, print_error, with_progress
from streamcheck.views.json_lines import show_json
from streamcheck.views.pairs import show_pairs
from streamcheck.views.summary import Omissions

_Value = TypeVar("_Value")


class _Side:
    """The files of OLD or of NEW."""

    def __init__(self, name: str, loader: Loader, omissions: Omissions) -> None:
        self.name, self.files = name, list(expand_folders([name], omissions))
        self._inputs, self._families = Reopener(loader), loader.families

    def read_all(self, jobs: Jobs, omissions: Omissions) -> list[Recorded]:
        with with_progress(self.files, f"reading {self.name}") as each_file:
            read = zip(each_file, jobs.map(self._read, self.files), strict=True)
            return [each for _, found in read for each in _reported(found, omissions)]

    def analyse(self, recorded: Recorded) -> Analysis:
        return check(self._inputs.load(recorded.source, recorded.number), self._families)

    def _read(self, file: str) -> tuple[list[Recorded], list[str]]:
        streams, failures = [], list[str]()
        name = name_in_folder(file, self.name) if os.path.isdir(self.name) else ""  # noqa: PTH112
        with collecting_failure(file, failures):
            for loaded in self._inputs.load_all(file):
                if not isinstance(loaded, Stream):
                    raise StreamcheckError(
                        f"{file} has no server's reply to compare: to compare two parsers on it, "
                        "give -p OLD -p NEW"
                    )
                streams.append(recorded_of(loaded, name))
        return streams, failures


def _reported(found: tuple[list[_Value], list[str]], omissions: Omissions) -> list[_Value]:
    """Print the failures that a job returned with its values."""
    values, failures = found
    for failure in failures:
        print_error(failure)
    omissions.unreadable += len(failures)
    return values


def diff_recordings(
    names: Sequence[str],
    loader: Loader,
    ignored_rules: Collection[str],
    output: ResultFormat,
    job_count: int | None,
    *,
    show_all: bool,
) -> int:
    """Compare the two files or folders in `names`, print the result and return the exit code."""
    reports, failure_count = compare_all(names[0], names[1], loader, ignored_rules, job_count)
    out = Terminal()
    if output is ResultFormat.JSON:
        for report in reports:
            show_json(out, report)
    elif reports and output is ResultFormat.TEXT:
        show_pairs(out, reports, show_all=show_all)
    show_cases(output, "diff", map(case_of_pair, reports), is_whole_run=not failure_count)
    return 2 if failure_count else int(any(each.needs_review for each in reports))


def compare_all(
    old_name: str,
    new_name: str,
    loader: Loader,
    ignored_rules: Collection[str],
    job_count: int | None = 1,
) -> tuple[list[PairReport], int]:
    """Return a report for each pair and each stream with no partner, and the count of failures."""
    if old_name == new_name == STDIN:
        raise StreamcheckError("standard input can be only one of OLD and NEW: save the other")
    require_tokenizer(loader)
    omissions = Omissions()
    old, new = (_Side(name, loader, omissions) for name in (old_name, new_name))
    with jobs_for_files(job_count, [*old.files, *new.files], loader.families, old, new) as jobs:
        old_streams, new_streams = old.read_all(jobs, omissions), new.read_all(jobs, omissions)
        if not (old_streams and new_streams):
            return [], omissions.unreadable or 1
        pairs = pair_up(old_streams, new_streams)
        if not any(pair.old and pair.new for pair in pairs):
            raise StreamcheckError(
                f"no stream in {old_name} has the response ID or the request of one in "
                f"{new_name}: to compare two regardless, name their files"
            )
        task = partial(_compare_pair, old, new, ignored_rules)
        with with_progress(pairs, "comparing") as each_pair:
            compared = zip(each_pair, jobs.map(task, pairs), strict=True)
            reports = [each for _, found in compared for each in _reported(found, omissions)]
    return reports, omissions.unreadable


def _compare_pair(
    old: _Side, new: _Side, ignored_rules: Collection[str], pair: Pair
) -> tuple[list[PairReport], list[str]]:
    if not (pair.old and pair.new):
        return [_unpaired(pair)], []
    reports, failures = [], list[str]()
    with collecting_failure(pair.new.source, failures):
        sides = old.analyse(pair.old), new.analyse(pair.new)
        reports.append(compare(*sides, has_same_id=pair.has_same_id, ignored_rules=ignored_rules))
    return reports, failures


def _unpaired(pair: Pair) -> PairReport:
    old, new, _ = pair
    return PairReport(
        old.source if old else None,
        new.source if new else None,
        old.number if old else None,
        new.number if new else None,
    )
