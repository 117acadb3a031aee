"""Runs `capture`'s requests one after another, and shows the findings for each recording."""

import shlex
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from rich.text import Text

from streamcheck.analysis.report import to_report
from streamcheck.analysis.result import Analysis
from streamcheck.analysis.session import Session
from streamcheck.capture.address import Address
from streamcheck.capture.apis import Api
from streamcheck.capture.local import LocalCapture
from streamcheck.capture.refusals import is_about_the_request, record_refusal
from streamcheck.capture.remote import RemoteCapture
from streamcheck.capture.secrets import Secrets
from streamcheck.capture.server import RequestRefused, Server
from streamcheck.engines.parser_under_test import ParserUnderTest
from streamcheck.errors import StreamcheckError
from streamcheck.families import builtin_families
from streamcheck.model.inputs import LoadedInput
from streamcheck.model.model_family import ModelFamily
from streamcheck.model.wording import count, visible
from streamcheck.sources.loading import Loader
from streamcheck.traffic.verdict import verdict_of
from streamcheck.views.console import Terminal, print_error
from streamcheck.views.json_lines import show_json
from streamcheck.views.live import LiveView
from streamcheck.views.pages import show_check, show_replay_verdicts
from streamcheck.views.traffic import verdict_symbol, verdict_words
from streamcheck_parsers.family import Family
from streamcheck_parsers.parser_config import REFERENCE

_EXIT_FAILED = 2
_EXIT_INTERRUPTED = 130
_MOST_FAILURES_IN_A_ROW = 5
"""After this many, a folder's other requests are not sent: the server is down, or wants a key."""


class Target(NamedTuple):
    """Where a request goes. In a folder, each recording may be for another API."""

    address: Address
    api: Api
    headers: dict[str, str]


class Outgoing(NamedTuple):
    body: dict[str, Any]
    target: Target | None
    """None for a local engine."""
    recorded_model: str | None
    """The model of a recorded request that is being sent again."""


class CaptureJob(NamedTuple):
    """A request to send, and the file to record its reply in."""

    prepare: Callable[[], Outgoing]
    path: Path


class Resending(NamedTuple):
    """The folder of `--request`, and the one that the new recordings go in."""

    source: str
    output: Path


class CaptureWatcher(Protocol):
    """With `--tui` the debugger has the terminal, so progress is reported here, not printed."""

    def file_grew(self, path: str, *, is_complete: bool) -> None:
        """Report that a recording has new chunks, or that it is complete."""

    def notify(self, message: str) -> None:
        """Show a notice that does not stop the capture."""

    def failed(self, message: str) -> None:
        """Show the error that ended one job."""


@dataclass(kw_only=True)
class JobRunner:
    """Runs the jobs on a server or a local engine. Both `run_` methods return the exit code."""

    session: Session
    jobs: Sequence[CaptureJob]
    overwrite: bool
    parsers: Sequence[ParserUnderTest]
    as_json: bool
    stop: threading.Event
    watcher: CaptureWatcher | None = None
    resending: Resending | None = None
    """Each recording then gets one line, and an HTTP error is recorded, for `diff` to find."""

    def __post_init__(self) -> None:
        self._out = Terminal()
        self._capture: RemoteCapture | None = None
        """The capture that wrote the last recording, which has already decoded its chunks."""
        self._notices: set[str] = set()

    def run_on_server(
        self, *, timeout: float, tokenizer: str | None, server_parser: str | None, twin: bool
    ) -> int:
        model_families: dict[str, ModelFamily | None] = {}

        def record(request: Outgoing, path: Path) -> bool:
            assert request.target
            address, api, headers = request.target
            secrets = Secrets(headers, address.base, request.body)
            with closing(Server(address, headers, timeout, secrets, api)) as server:
                self._capture = RemoteCapture(
                    server=server,
                    body=request.body,
                    recorded_model=request.recorded_model,
                    path=path,
                    overwrite=self.overwrite,
                    families=self.session.families,
                    model_families=model_families,
                    tokenizer=tokenizer,
                    server_parser=server_parser,
                    record_twin=twin,
                    show_chunks=self._live_callback(path, parser_names=None),
                    notify=self._notify,
                    stop=self.stop,
                )
                try:
                    return self._capture.run()
                except RequestRefused as refusal:
                    if not (self.resending and is_about_the_request(refusal)):
                        raise
                    model = {"model": request.recorded_model} if request.recorded_model else {}
                    record_refusal(server, model | request.body, refusal, path, server_parser)
                    return True

        return self._run(record)

    def run_locally(self, engine: LocalCapture) -> int:
        names = [parser.name for parser in self.parsers]
        return self._run(
            lambda request, path: engine.run(
                request.body, path, self.overwrite, self._live_callback(path, names)
            )
        )

    def _notify(self, notice: str) -> None:
        """A folder's requests would all give the same notices."""
        if not (self.resending and notice in self._notices):
            self._notices.add(notice)
            (self.watcher.notify if self.watcher else Terminal(stderr=True).paragraph)(notice)

    def _live_callback(self, path: Path, parser_names: Sequence[str] | None) -> Callable[..., None]:
        """Return the callback that shows a stream as it arrives.

        It takes a local engine's steps, or a server's chunks if `parser_names` is None.
        """
        if watcher := self.watcher:
            return lambda *_: watcher.file_grew(str(path), is_complete=False)
        if self.as_json or self.resending:
            return lambda *_: None
        view = LiveView(self._out, parsers=parser_names)
        return view.show_chunks if parser_names is None else view.show_steps

    def _run(self, record: Callable[[Outgoing, Path], bool]) -> int:
        """Record each job. A failed job does not stop the others, but an interrupted job does."""
        exit_code = failures_in_a_row = 0
        recorded: list[tuple[str, Family | None]] = []
        for number, job in enumerate(self.jobs, 1):
            request = None
            try:
                request = job.prepare()
                finished = record(request, job.path)
            except StreamcheckError as error:
                self._fail(f"{job.path}: {error}" if len(self.jobs) > 1 else str(error))
                exit_code, failures_in_a_row = _EXIT_FAILED, failures_in_a_row + bool(request)
                left = len(self.jobs) - number
                if self.resending and left and failures_in_a_row == _MOST_FAILURES_IN_A_ROW:
                    self._fail(f"not sending the other {left:,}: fix that, and run it with --force")
                    break
                continue
            failures_in_a_row = 0
            if self.watcher:
                self.watcher.file_grew(str(job.path), is_complete=True)
            else:
                parsers = self.parsers if finished else ()
                analysis = self.session.analyse(self._load_recording(job.path), parsers=parsers)
                recorded.append((analysis.loaded.source, analysis.config.family))
                self._show_findings(analysis, number)
            if not finished:
                exit_code = _EXIT_INTERRUPTED
                break
        if recorded and not self.as_json:
            self._show_next_command(*recorded[0], len(recorded))
        return exit_code

    def _fail(self, message: str) -> None:
        (self.watcher.failed if self.watcher else print_error)(message)

    def _load_recording(self, path: Path) -> LoadedInput:
        if self._capture:
            return self._capture.load_recording()
        return Loader(self.session.families).load(str(path))

    def _show_findings(self, analysis: Analysis, number: int) -> None:
        if self.as_json:
            show_json(self._out, to_report(analysis))
        elif self.resending:
            verdict, total = verdict_of(analysis), str(len(self.jobs))
            progress = (f"{number:>{len(total)}}/{total} ", "dim")
            name = f" {visible(verdict.name)}  "
            start = Text.assemble(progress, verdict_symbol(verdict), name)
            self._out.put(start + verdict_words(verdict))
            show_replay_verdicts(self._out, analysis)
        else:
            self._out.line()
            show_check(self._out, analysis)
            show_replay_verdicts(self._out, analysis)
            self._out.line()

    def _show_next_command(self, source: str, family: Family | None, recorded_count: int) -> None:
        recordings = count(recorded_count, "recording")
        words = ["replay", source]
        if family:
            words += [
                "--parser",
                family.name if family in builtin_families().members else REFERENCE,
            ]
        if self.resending:
            self._out.paragraph(f"{recordings} in {self.resending.output}. To see what changed:")
            words = ["diff", self.resending.source, str(self.resending.output)]
        elif len(self.jobs) > 1:
            self._out.paragraph(f"{recordings} in {Path(source).parent}. To see one:")
        else:
            self._out.paragraph(f"Recorded in {source}. To see it side by side:")
        self._out.put(Text(visible(f"  streamcheck {shlex.join(words)}"), "bold"))
