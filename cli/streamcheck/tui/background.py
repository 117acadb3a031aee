"""All the slow work, on one thread of its own: loading, running parsers, tracing and saving.

Its results reach the app as messages. When the settings change before a job has run, it is dropped.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue

from msgspec import Struct
from msgspec.structs import replace
from textual.message import Message

from streamcheck.analysis.replay import trace_step
from streamcheck.analysis.result import Analysis
from streamcheck.analysis.session import Session
from streamcheck.engines.parser_under_test import ParserUnderTest
from streamcheck.errors import StreamcheckError
from streamcheck.model.inputs import LoadedInput
from streamcheck.model.model_family import model_family_in
from streamcheck.model.schedule import UNCHANGED, Schedule
from streamcheck.recording.saving import save_steps
from streamcheck.sources.files import user_path
from streamcheck.sources.loading import Loader
from streamcheck.tui.indexing import Index
from streamcheck.tui.traffic import Traffic
from streamcheck.views.outline import Outline
from streamcheck_parsers.boundary import Trace, Unreplayable
from streamcheck_parsers.parser_config import ParserConfig

_PREVIEW_BYTES = 1 << 18


class Settings(Struct, frozen=True):
    file: str = ""
    choice: int = 0
    """An offset from the first choice, which wraps around. It can be set before the file loads."""
    specs: tuple[str, ...] = ()
    what_if: Schedule = UNCHANGED


@dataclass
class OutlineReady(Message):
    settings: Settings
    outline: Outline


@dataclass
class TracesReady(Message):
    outline: Outline
    row: int
    traces: dict[int, Trace]


@dataclass
class SearchDone(Message):
    outline: Outline
    query: str
    row: int | None


@dataclass
class TrafficReady(Message):
    traffic: Traffic


@dataclass
class Busy(Message):
    activity: str


@dataclass
class Notice(Message):
    text: str
    failed: bool = False
    settings: Settings | None = None
    """The settings that could not be shown."""


@dataclass
class InternalError(Message):
    error: Exception


@dataclass
class Background:
    session: Session
    loader: Loader
    server_config: ParserConfig | None = None
    streams: dict[str, LoadedInput] = field(default_factory=dict)
    """The streams in memory by name: the last one loaded, and any that were preloaded."""
    post: Callable[[Message], object] = lambda _: None

    def __post_init__(self) -> None:
        self.growing: set[str] = set()
        """The files that `capture --tui` is still writing."""
        self.captured: set[str] = set()
        """All the files that it has started."""
        self.session.progress = self._activity
        self._preloaded = set(self.streams)
        self._outdated: set[str] = set()
        """The files that have changed since they were loaded."""
        self._parsers: dict[str, ParserUnderTest] = {}
        self._latest: dict[str, Callable[[], None]] = {}
        self._queue: SimpleQueue[str] = SimpleQueue()
        self._drawn = threading.Event()
        self._index = Index(self._check)
        # Not one of Textual's workers: the app would wait at exit for an engine that is importing.
        threading.Thread(target=self._work, daemon=True).start()

    def show(self, settings: Settings, *, reread: bool = False) -> None:
        if reread:  # The job cannot hold this, since the next one may replace it.
            self._outdated.add(settings.file)

        def job() -> None:
            try:
                self._show(settings)
            except StreamcheckError as error:
                self.post(Notice(str(error), failed=True, settings=settings))

        self._submit("show", job)

    def index(self, files: Iterable[str]) -> None:
        """Check these files for the list of recordings, taking turns with the other jobs."""

        def job() -> None:
            if self._index.work():
                self.post(TrafficReady(self._index.traffic))
            if self._index.has_work:
                self._submit("index", job)

        self._index.add(files)
        self._submit("index", job)

    def drawn(self) -> None:
        self._drawn.set()

    def forget_parsers(self) -> None:
        def job() -> None:
            self.session.pool.forget_parsers()
            self._parsers.clear()

        self._submit("forget", job)

    def trace(self, outline: Outline, row: int) -> None:
        def job() -> None:
            by_name = {parser.name: parser for parser in self._parsers.values()}
            traces, chunk = {}, outline.chunk_of(row)
            for index, column in enumerate(outline.layers.columns):
                if column.replay and (parser := by_name.get(column.name)):
                    with suppress(Unreplayable):  # The parser's column already shows the failure.
                        if trace := trace_step(parser, column.replay, chunk, outline.choice):
                            traces[index] = trace
            self.post(TracesReady(outline, row, traces))

        self._submit("trace", job)

    def search(self, outline: Outline, query: str, after: int) -> None:
        def job() -> None:
            self.post(SearchDone(outline, query, outline.search(query, after)))

        self._submit("search", job)

    def save(self, outline: Outline, path: str) -> None:
        def job() -> None:
            analysis = outline.analysis
            what_if = str(analysis.what_if.describe())
            model, family = analysis.loaded.model, model_family_in(analysis.families)
            save_steps(user_path(path), analysis.steps, model, what_if, family)
            self.post(Notice(f"saved in {path}"))

        self._submit(f"save {path}", job)

    def _submit(self, job_name: str, job: Callable[[], None]) -> None:
        """Queue a job. It replaces any job of the same name that has not started."""
        self._latest[job_name] = job
        self._queue.put(job_name)

    def _work(self) -> None:
        while True:
            if job := self._latest.pop(self._queue.get(), None):
                try:
                    job()
                except StreamcheckError as error:
                    self.post(Notice(str(error), failed=True))
                except Exception as error:  # The app exits, and the command reports it.
                    self.post(InternalError(error))

    @contextmanager
    def _activity(self, activity: str) -> Iterator[None]:
        self.post(Busy(activity))
        try:
            yield
        finally:
            self.post(Busy(""))

    def _check(self, name: str) -> Analysis:
        loaded = self.streams[name] if name in self._preloaded else self.loader.load(name)
        return self.session.analyse(loaded, self.server_config)

    def _show(self, settings: Settings) -> None:
        name = settings.file
        is_new = name not in self.streams
        is_complete = name not in self.growing
        if is_new and os.path.isfile(name) and Path(name).stat().st_size > 4 * _PREVIEW_BYTES:  # noqa: PTH113
            with suppress(StreamcheckError):  # Loading the full file reports the same error.
                start = replace(self.loader, tokenizer=None).load(name, max_bytes=_PREVIEW_BYTES)
                self._present(replace(settings, what_if=UNCHANGED), start, [], is_complete=False)
        if is_new or (name in self._outdated and name not in self._preloaded):
            self._outdated.discard(name)
            with self._activity(f"reading {name}"):
                loaded = self.loader.load(name)
            self.streams = {key: self.streams[key] for key in self._preloaded} | {name: loaded}
        stream = self.streams[name]
        new = [spec for spec in settings.specs if spec not in self._parsers]
        if is_new and any(map(self.session.needs_worker, new)):
            self._present(replace(settings, specs=()), stream, [], is_complete=is_complete)
        with self._activity("loading the parsers"):
            self._parsers.update(zip(new, self.session.parsers(new), strict=True))
        self._present(
            settings, stream, [self._parsers[s] for s in settings.specs], is_complete=is_complete
        )

    def _present(
        self,
        settings: Settings,
        loaded: LoadedInput,
        parsers: list[ParserUnderTest],
        *,
        is_complete: bool,
    ) -> None:
        with self._activity("running the parsers" if parsers else "checking"):
            analysis = self.session.analyse(loaded, self.server_config, parsers, settings.what_if)
            if is_complete and (verdict := self._index.traffic.verdicts.get(settings.file)):
                analysis = verdict.applied_to(analysis)
            choice = analysis.choices[settings.choice % len(analysis.choices)]
            outline = Outline(analysis, choice, is_complete=is_complete)
        self._drawn.clear()
        self.post(OutlineReady(settings, outline))
        # Python runs one thread at a time, so more work now would delay that screen.
        self._drawn.wait(0.5)
