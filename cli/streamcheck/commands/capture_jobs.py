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
from streamcheck.capture.remote import RemoteCapture
from streamcheck.capture.secrets import Secrets
from streamcheck.capture.server import Server
from streamcheck.engines.parser_under_test import ParserUnderTest
from streamcheck.errors import StreamcheckError
from streamcheck.families import builtin_families
from streamcheck.model.inputs import LoadedInput
from streamcheck.model.model_family import ModelFamily
from streamcheck.model.wording import count, visible
from streamcheck.sources.loading import Loader
from streamcheck.views.console import Terminal, print_error
from streamcheck.views.json_lines import show_json
from streamcheck.views.live import LiveView
from streamcheck.views.pages import show_check, show_replay_verdicts
from streamcheck_parsers.parser_config import REFERENCE

_EXIT_FAILED = 2
_EXIT_INTERRUPTED = 130


class CaptureJob(NamedTuple):
    """A request to send, and the file to record its reply in."""

    body: dict[str, Any]
    path: Path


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

    def __post_init__(self) -> None:
        self._out = Terminal()
        loader = Loader(self.session.families)
        self._load_recording: Callable[[CaptureJob], LoadedInput] = lambda job: loader.load(
            str(job.path)
        )

    def run_on_server(
        self,
        address: Address,
        api: Api,
        headers: dict[str, str],
        *,
        timeout: float,
        tokenizer: str | None,
        server_parser: str | None,
        twin: bool,
        recorded_model: str | None,
    ) -> int:
        model_families: dict[str, ModelFamily | None] = {}

        def record(job: CaptureJob) -> bool:
            secrets = Secrets(headers, address.base, job.body)
            with closing(Server(address, headers, timeout, secrets, api)) as server:
                capture = RemoteCapture(
                    server=server,
                    body=job.body,
                    recorded_model=recorded_model,
                    path=job.path,
                    overwrite=self.overwrite,
                    families=self.session.families,
                    model_families=model_families,
                    tokenizer=tokenizer,
                    server_parser=server_parser,
                    record_twin=twin,
                    show_chunks=self._live_callback(job, parser_names=None),
                    notify=self.watcher.notify if self.watcher else Terminal(stderr=True).paragraph,
                    stop=self.stop,
                )
                self._load_recording = lambda _: capture.load_recording()
                return capture.run()

        return self._run(record)

    def run_locally(self, engine: LocalCapture) -> int:
        names = [parser.name for parser in self.parsers]
        return self._run(
            lambda job: engine.run(
                job.body, job.path, self.overwrite, self._live_callback(job, names)
            )
        )

    def _live_callback(
        self, job: CaptureJob, parser_names: Sequence[str] | None
    ) -> Callable[..., None]:
        """Return the callback that shows a stream as it arrives.

        It takes a local engine's steps, or a server's chunks if `parser_names` is None.
        """
        if watcher := self.watcher:
            return lambda *_: watcher.file_grew(str(job.path), is_complete=False)
        if self.as_json:
            return lambda *_: None
        view = LiveView(self._out, parsers=parser_names)
        return view.show_chunks if parser_names is None else view.show_steps

    def _run(self, record: Callable[[CaptureJob], bool]) -> int:
        """Record each job. A failed job does not stop the others, but an interrupted job does."""
        exit_code = 0
        recorded: list[Analysis] = []
        for job in self.jobs:
            try:
                finished = record(job)
            except StreamcheckError as error:
                show_error = self.watcher.failed if self.watcher else print_error
                show_error(f"{job.path}: {error}" if len(self.jobs) > 1 else str(error))
                exit_code = _EXIT_FAILED
                continue
            if self.watcher:
                self.watcher.file_grew(str(job.path), is_complete=True)
            else:
                parsers = self.parsers if finished else ()
                recorded.append(self.session.analyse(self._load_recording(job), parsers=parsers))
                self._show_findings(recorded[-1])
            if not finished:
                exit_code = _EXIT_INTERRUPTED
                break
        if recorded and not self.as_json:
            self._show_replay_hint(recorded)
        return exit_code

    def _show_findings(self, analysis: Analysis) -> None:
        if self.as_json:
            show_json(self._out, to_report(analysis))
            return
        self._out.line()
        show_check(self._out, analysis)
        show_replay_verdicts(self._out, analysis)
        self._out.line()

    def _show_replay_hint(self, recorded: Sequence[Analysis]) -> None:
        source, family = recorded[0].loaded.source, recorded[0].config.family
        if len(self.jobs) > 1:
            self._out.paragraph(
                f"{count(len(recorded), 'recording')} in {Path(source).parent}. To see one:"
            )
        else:
            self._out.paragraph(f"Recorded in {source}. To see it side by side:")
        name = family.name if family and family in builtin_families().members else REFERENCE
        parser = f" --parser {name}" if family else ""
        self._out.put(Text(visible(f"  streamcheck replay {shlex.quote(source)}{parser}"), "bold"))
