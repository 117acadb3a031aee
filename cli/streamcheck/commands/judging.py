"""Checks each file of `check`, and keeps the results until all of them can be shown.

Nothing is printed until every file is checked, because a turn's diagnosis may depend on a file that
comes after it. Meanwhile each stream's `Verdict` is in memory. Its page, which is the text or the
JSON to print for it, can be as long as the reply, and so it waits in a temporary file.
"""

import pickle
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import chain
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING, NamedTuple, Self

from msgspec import structs

from streamcheck.analysis.check import check, with_markup_judged
from streamcheck.analysis.result import Analysis
from streamcheck.commands.each_file import (
    collecting_failure,
    expand_folders,
    report_unfinished,
    was_left_unfinished,
)
from streamcheck.jobs.starting import jobs_for_files
from streamcheck.model.inputs import LoadedInput
from streamcheck.sources.loading import Loader
from streamcheck.sources.reopening import Reopener
from streamcheck.traffic.conversations import link_conversations
from streamcheck.traffic.verdict import Verdict, verdict_of
from streamcheck.views.console import Terminal, print_error, with_progress
from streamcheck.views.pages import show_check
from streamcheck.views.summary import Omissions
from streamcheck_parsers.parser_config import ParserConfig

if TYPE_CHECKING:  # It takes a while to import, and only `--format json` needs it.
    from streamcheck.analysis.report import Report

_PAGE_BYTES_IN_MEMORY = 1 << 22
_MOST_FILES_IN_A_GROUP = 16
_FEWEST_GROUPS_FOR_A_JOB = 50


class Pages(Enum):
    """What is kept of each stream besides its verdict."""

    NONE = auto()
    TEXT_IF_FAULTY = auto()
    TEXT = auto()
    REPORT = auto()


class JudgedStream(NamedTuple):
    verdict: Verdict
    page: "str | Report | None"


class JudgedFile(NamedTuple):
    """It is plain data, so that another process can make it."""

    streams: list[JudgedStream]
    failures: list[str]
    """Why the file, or one of its streams, could not be checked."""
    is_unfinished: bool


@dataclass
class Judge:
    """The options of `check` that decide what is found in one file."""

    loader: Loader
    server_config: ParserConfig | None
    ignored_rules: Collection[str]
    pages: Pages
    _inputs: Reopener = field(init=False)

    def __post_init__(self) -> None:
        self._inputs = Reopener(structs.replace(self.loader, keeps_events=False))

    def judge_files(self, names: Sequence[str]) -> list[JudgedFile]:
        return list(map(self.judge_file, names))

    def judge_file(self, name: str) -> JudgedFile:
        """Check each stream of a file. This prints nothing, and a failure ends only its stream."""
        inputs: list[LoadedInput] = []
        streams, failures = [], list[str]()
        with collecting_failure(name, failures):
            inputs = self._inputs.load_all(name)
        for loaded in inputs:
            with collecting_failure(name, failures):
                analysis, ignored_count = self.analyse(loaded)
                verdict = verdict_of(analysis, ignored_count)
                streams.append(JudgedStream(verdict, self._page(analysis, verdict)))
        return JudgedFile(streams, failures, any(map(was_left_unfinished, inputs)))

    def analyse(self, loaded: LoadedInput) -> tuple[Analysis, int]:
        """Return the analysis without the findings to ignore, and how many those were."""
        analysis = with_markup_judged(check(loaded, self.loader.families, self.server_config))
        result = analysis.result.without_rules(self.ignored_rules)
        ignored_count = len(analysis.result.findings) - len(result.findings)
        return structs.replace(analysis, result=result), ignored_count

    def analyse_again(self, verdict: Verdict) -> Analysis:
        analysis, _ = self.analyse(self._inputs.load(verdict.source, verdict.position.number))
        return verdict.applied_to(analysis)

    def _page(self, analysis: Analysis, verdict: Verdict) -> "str | Report | None":
        if self.pages is Pages.REPORT:
            from streamcheck.analysis.report import to_report

            return to_report(analysis)
        if self.pages is Pages.TEXT or (self.pages is Pages.TEXT_IF_FAULTY and verdict.is_faulty):
            out = Terminal()
            with out.capture() as page:
                show_check(out, analysis)
            return page.get()
        return None


class Results:
    """The results of one `check`. Use it as a context manager, so that its file is removed."""

    def __init__(self, judge: Judge) -> None:
        self.verdicts: list[Verdict] = []
        self.omissions = Omissions()
        self.failures: list[tuple[str, str]] = []
        """The name of each file that could not be checked, and why."""
        self._judge = judge
        self._pages = SpooledTemporaryFile(_PAGE_BYTES_IN_MEMORY)  # noqa: SIM115
        self._offsets: dict[str, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pages.close()

    def judge_all(self, files: Sequence[str], job_count: int | None = 1) -> None:
        """Check these files and the streams in these folders, and link their conversations."""
        names = list(expand_folders(files, self.omissions))
        judge, given = self._judge, set(files)
        with (
            jobs_for_files(job_count, names, judge.loader.families, judge) as jobs,
            with_progress(names, "checking") as each_name,
        ):
            results = chain.from_iterable(
                jobs.map(judge.judge_files, _in_groups(names, jobs.count))
            )
            for name, judged in zip(each_name, results, strict=True):
                self._add(name, judged, is_in_folder=name not in given)
        self.verdicts = link_conversations(self.verdicts, self._judge.ignored_rules)

    def reports(self, verdicts: Iterable[Verdict]) -> Iterator["Report"]:
        """Yield the JSON object of each. The judge must have had `Pages.REPORT`."""
        from streamcheck.analysis.report import (
            ConversationReport,
            Report,
            to_diagnosis_report,
            to_finding_report,
        )

        for verdict in verdicts:
            report, place = self._page(verdict), verdict.place
            assert isinstance(report, Report)
            yield replace(
                report,
                findings=list(map(to_finding_report, verdict.findings)),
                diagnoses=list(map(to_diagnosis_report, verdict.diagnoses)),
                conversation=ConversationReport(*structs.astuple(place)) if place else None,
            )

    def show_details(self, out: Terminal, verdict: Verdict) -> None:
        page = None if verdict.is_revised else self._page(verdict)
        if isinstance(page, str):
            out.put_rendered(page)
        else:
            show_check(out, self._judge.analyse_again(verdict))

    def _add(self, name: str, judged: JudgedFile, *, is_in_folder: bool) -> None:
        for failure in judged.failures:
            print_error(failure)
            self.failures.append((name, failure))
        self.omissions.unreadable += len(judged.failures)
        if judged.is_unfinished and is_in_folder:
            report_unfinished(name, self.omissions)
        for verdict, page in judged.streams:
            self.verdicts.append(verdict)
            if page:
                self._offsets[verdict.name] = self._pages.tell()
                pickle.dump(page, self._pages)

    def _page(self, verdict: Verdict) -> object:
        if verdict.name not in self._offsets:
            return None
        self._pages.seek(self._offsets[verdict.name])
        return pickle.load(self._pages)


def _in_groups(names: Sequence[str], job_count: int) -> list[Sequence[str]]:
    """Sending a result to another process has a fixed cost, so a job takes several files at once.

    There are still enough groups for the jobs to finish at about the same time.
    """
    size = len(names) // (job_count * _FEWEST_GROUPS_FOR_A_JOB) if job_count > 1 else 1
    size = min(max(size, 1), _MOST_FILES_IN_A_GROUP)
    return [names[start : start + size] for start in range(0, len(names), size)]
