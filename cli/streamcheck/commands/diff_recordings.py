"""`diff OLD NEW`: pairs the streams of two files or folders, and compares each pair.

Each file is read twice, first to pair it and then to compare it, so that only two are in memory.
"""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence

from streamcheck.analysis.check import check
from streamcheck.analysis.result import Analysis
from streamcheck.ci.parsers import case_of_pair
from streamcheck.commands.ci_output import show_cases
from streamcheck.commands.each_file import expand_folders, reporting_failure, require_tokenizer
from streamcheck.commands.options import ResultFormat
from streamcheck.errors import StreamcheckError
from streamcheck.model.stream import Stream
from streamcheck.sources.folders import name_in_folder
from streamcheck.sources.loading import Loader
from streamcheck.sources.reopening import Reopener
from streamcheck.traffic.comparing import PairReport, compare
from streamcheck.traffic.pairing import Pair, Recorded, pair_up, recorded_of
from streamcheck.views.console import Terminal, with_progress
from streamcheck.views.json_lines import show_json
from streamcheck.views.pairs import show_pairs
from streamcheck.views.summary import Omissions


class _Side:
    """The streams of OLD or of NEW."""

    def __init__(self, name: str, loader: Loader, omissions: Omissions) -> None:
        self._inputs, self._families = Reopener(loader), loader.families
        self.streams: list[Recorded] = []
        files = list(expand_folders([name], omissions))
        with with_progress(files, f"reading {name}") as each_file:
            for file in each_file:
                with reporting_failure(file, omissions):
                    self.streams += self._read(file, name)

    def analyse(self, recorded: Recorded) -> Analysis:
        return check(self._inputs.load(recorded.source, recorded.number), self._families)

    def _read(self, file: str, folder: str) -> Iterator[Recorded]:
        for loaded in self._inputs.load_all(file):
            if not isinstance(loaded, Stream):
                raise StreamcheckError(
                    f"{file} has no server's reply to compare: to compare two parsers on it, give "
                    "-p OLD -p NEW"
                )
            name = name_in_folder(file, folder) if os.path.isdir(folder) else ""  # noqa: PTH112
            yield recorded_of(loaded, name)


def refuse_parser_options(values_by_flag: Mapping[str, object]) -> None:
    if flag := next((flag for flag, value in values_by_flag.items() if value), None):
        raise StreamcheckError(f"{flag} is for two parsers: leave it out, or give -p OLD -p NEW")


def diff_recordings(
    names: Sequence[str],
    loader: Loader,
    ignored_rules: Collection[str],
    output: ResultFormat,
    *,
    show_all: bool,
) -> int:
    """Compare the two files or folders in `names`, print the result and return the exit code."""
    reports, failure_count = compare_all(names[0], names[1], loader, ignored_rules)
    out = Terminal()
    if output is ResultFormat.JSON:
        for report in reports:
            show_json(out, report)
    elif reports and output is ResultFormat.TEXT:
        show_pairs(out, reports, show_all=show_all)
    show_cases(output, "diff", map(case_of_pair, reports), is_whole_run=not failure_count)
    return 2 if failure_count else int(any(each.needs_review for each in reports))


def compare_all(
    old_name: str, new_name: str, loader: Loader, ignored_rules: Collection[str]
) -> tuple[list[PairReport], int]:
    """Return a report for each pair and each stream with no partner, and the count of failures."""
    if old_name == new_name == "-":
        raise StreamcheckError("standard input can be only one of OLD and NEW: save the other")
    require_tokenizer(loader)
    omissions, reports = Omissions(), []
    old, new = (_Side(name, loader, omissions) for name in (old_name, new_name))
    if not (old.streams and new.streams):
        return [], omissions.unreadable or 1
    pairs = pair_up(old.streams, new.streams)
    if not any(pair.old and pair.new for pair in pairs):
        raise StreamcheckError(
            f"no stream in {old_name} has the response ID or the request of one in {new_name}: "
            "to compare two regardless, name their files"
        )
    with with_progress(pairs, "comparing") as each_pair:
        for pair in each_pair:
            if pair.old and pair.new:
                with reporting_failure(pair.new.source, omissions):
                    sides = old.analyse(pair.old), new.analyse(pair.new)
                    same = pair.has_same_id
                    reports.append(compare(*sides, has_same_id=same, ignored_rules=ignored_rules))
            else:
                reports.append(_unpaired(pair))
    return reports, omissions.unreadable


def _unpaired(pair: Pair) -> PairReport:
    old, new, _ = pair
    return PairReport(
        old.source if old else None,
        new.source if new else None,
        old.number if old else None,
        new.number if new else None,
    )
