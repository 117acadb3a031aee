"""Runs `capture`'s requests one after another, and shows the verdict on each."""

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
from streamcheck.capture.remote import Capture
from streamcheck.capture.secrets import Secrets
from streamcheck.capture.server import Server
from streamcheck.engines.parser_under_test import ParserUnderTest
from streamcheck.errors import StreamcheckError
from streamcheck.model.inputs import LoadedInput
from streamcheck.model.wording import count, visible
from streamcheck.sources.loading import Loader
from streamcheck.views.console import Terminal, complain
from streamcheck.views.json_lines import show_json
from streamcheck.views.live import LiveView
from streamcheck.views.pages import show_check, show_replay_verdicts

_INTERRUPTED = 130


class Job(NamedTuple):
    body: dict[str, Any]
    path: Path


class Watcher(Protocol):
    """Takes the terminal's place, when the debugger is on it."""

    def grew(self, path: str, *, whole: bool) -> None: ...

    def tell(self, message: str) -> None: ...

    def failed(self, message: str) -> None: ...


@dataclass
class Jobs:
    session: Session
    jobs: Sequence[Job]
    overwrite: bool
    parsers: Sequence[ParserUnderTest]
    as_json: bool
    stop: threading.Event
    watcher: Watcher | None = None

    def __post_init__(self) -> None:
        self._out = Terminal()
        loader = Loader(self.session.families)
        self._load: Callable[[Job], LoadedInput] = lambda job: loader.load(str(job.path))

    def from_server(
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
        def record(job: Job) -> bool:
            secrets = Secrets(headers, address.base, job.body)
            with closing(Server(address, headers, timeout, secrets, api)) as server:
                capture = Capture(
                    server=server,
                    body=job.body,
                    recorded_model=recorded_model,
                    path=job.path,
                    overwrite=self.overwrite,
                    families=self.session.families,
                    tokenizer=tokenizer,
                    server_parser=server_parser,
                    twin=twin,
                    show=self._live(job, None),
                    tell=self.watcher.tell if self.watcher else Terminal(stderr=True).say,
                    stop=self.stop,
                )
                self._load = lambda _: capture.recorded()
                return capture.run()

        return self._run(record)

    def from_engine(self, engine: LocalCapture) -> int:
        names = [parser.name for parser in self.parsers]
        return self._run(
            lambda job: engine.run(job.body, job.path, self.overwrite, self._live(job, names))
        )

    def _live(self, job: Job, parsers: Sequence[str] | None) -> Callable[..., None]:
        if watcher := self.watcher:
            return lambda *_: watcher.grew(str(job.path), whole=False)
        if self.as_json:
            return lambda *_: None
        view = LiveView(self._out, parsers=parsers)
        return view.show_chunks if parsers is None else view.show_steps

    def _run(self, record: Callable[[Job], bool]) -> int:
        code = 0
        recorded: list[Analysis] = []
        for job in self.jobs:
            try:
                finished = record(job)
            except StreamcheckError as error:
                say = self.watcher.failed if self.watcher else complain
                say(f"{job.path}: {error}" if len(self.jobs) > 1 else str(error))
                code = 2
                continue
            if self.watcher:
                self.watcher.grew(str(job.path), whole=True)
            else:
                parsers = self.parsers if finished else ()
                recorded.append(self.session.analyse(self._load(job), parsers=parsers))
                self._show(recorded[-1])
            if not finished:
                code = _INTERRUPTED
                break
        if recorded and not self.as_json:
            self._say_where(recorded)
        return code

    def _show(self, analysis: Analysis) -> None:
        if self.as_json:
            show_json(self._out, to_report(analysis))
            return
        self._out.line()
        show_check(self._out, analysis)
        show_replay_verdicts(self._out, analysis)
        self._out.line()

    def _say_where(self, recorded: Sequence[Analysis]) -> None:
        source, family = recorded[0].loaded.source, recorded[0].config.family
        if len(self.jobs) > 1:
            self._out.say(
                f"{count(len(recorded), 'recording')} in {Path(source).parent}. To see one:"
            )
        else:
            self._out.say(f"Recorded in {source}. To see it side by side:")
        parser = f" --parser {family.name}" if family else ""
        self._out.put(Text(visible(f"  streamcheck replay {shlex.quote(source)}{parser}"), "bold"))
