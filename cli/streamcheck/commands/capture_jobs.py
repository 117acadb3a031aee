"""Runs `capture`'s requests one after another, and shows the verdict on each."""

import shlex
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from rich.text import Text

from streamcheck.capture.address import Address
from streamcheck.capture.apis import Api
from streamcheck.capture.local import LocalCapture
from streamcheck.capture.secrets import Secrets
from streamcheck.capture.server import Server
from streamcheck.capture.session import Capture
from streamcheck.engines.specs import recorded_setup
from streamcheck.errors import StreamcheckError
from streamcheck.judge.analysis import Analysis, analyse
from streamcheck.judge.publish import publish
from streamcheck.judge.replaying import Candidate
from streamcheck.model.stream import Stream
from streamcheck.model.wording import count, visible
from streamcheck.sources.loading import load_stream
from streamcheck.views.console import Terminal, complain
from streamcheck.views.json_lines import show_json
from streamcheck.views.live import LiveView
from streamcheck.views.pages import show_check, show_verdicts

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
    jobs: Sequence[Job]
    overwrite: bool
    candidates: Sequence[Candidate]
    as_json: bool
    stop: threading.Event
    watcher: Watcher | None = None

    def __post_init__(self) -> None:
        self._out = Terminal()
        self._load: Callable[[Job], Stream] = lambda job: load_stream(str(job.path))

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
        names = [candidate.name for candidate in self.candidates]
        return self._run(
            lambda job: engine.run(job.body, job.path, self.overwrite, self._live(job, names))
        )

    def _live(self, job: Job, parsers: Sequence[str] | None) -> Callable[..., None]:
        if watcher := self.watcher:
            return lambda *_: watcher.grew(str(job.path), whole=False)
        return (lambda *_: None) if self.as_json else LiveView(self._out, parsers=parsers).show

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
                stream = self._load(job)
                candidates = self.candidates if finished else ()
                recorded.append(analyse(stream, recorded_setup(stream), candidates))
                self._show(recorded[-1])
            if not finished:
                code = _INTERRUPTED
                break
        if recorded and not self.as_json:
            self._say_where(recorded)
        return code

    def _show(self, analysis: Analysis) -> None:
        if self.as_json:
            show_json(self._out, publish(analysis))
            return
        self._out.line()
        show_check(self._out, analysis)
        show_verdicts(self._out, analysis)
        self._out.line()

    def _say_where(self, recorded: Sequence[Analysis]) -> None:
        source, family = recorded[0].server.stream.source, recorded[0].setup.family
        if len(self.jobs) > 1:
            self._out.say(
                f"{count(len(recorded), 'recording')} in {Path(source).parent}. To see one:"
            )
        else:
            self._out.say(f"Recorded in {source}. To see it side by side:")
        parser = f" --parser {family.name}" if family else ""
        self._out.put(Text(visible(f"  streamcheck replay {shlex.quote(source)}{parser}"), "bold"))
