"""All the slow work, on one thread of its own: loading, running parsers, tracing and saving.

Its results reach the app as messages. When the settings change before a job has run, it is dropped.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from queue import SimpleQueue

from textual.message import Message

from streamcheck.engines.pool import Pool
from streamcheck.engines.specs import read_spec, recorded_setup
from streamcheck.errors import StreamcheckError
from streamcheck.judge.analysis import analyse
from streamcheck.judge.replaying import Candidate, Replayed, trace_at
from streamcheck.judge.whatif import AS_IT_WAS, WhatIf
from streamcheck.model.request import Request
from streamcheck.model.stream import Stream
from streamcheck.recording.saving import save_steps
from streamcheck.sources.files import user_path
from streamcheck.sources.loading import load_stream
from streamcheck.views.outline import Outline
from streamcheck_parsers.boundary import Trace, Unreplayable
from streamcheck_parsers.setups import Setup

_FIRST_LOOK_BYTES = 1 << 18


@dataclass(frozen=True)
class Settings:
    file: str = ""
    choice: int = 0
    """How many choices on from the first, so that it can be set before the file has loaded."""
    specs: tuple[str, ...] = ()
    what_if: WhatIf = AS_IT_WAS


@dataclass
class Shown(Message):
    settings: Settings
    outline: Outline


@dataclass
class Traced(Message):
    outline: Outline
    row: int
    traces: dict[int, Trace]


@dataclass
class Found(Message):
    outline: Outline
    wanted: str
    row: int | None


@dataclass
class Busy(Message):
    doing: str


@dataclass
class Told(Message):
    words: str
    failed: bool = False
    settings: Settings | None = None
    """The settings that could not be shown."""


@dataclass
class Broke(Message):
    error: Exception


@dataclass
class Session:
    pool: Pool
    request: Request | None = None
    tokenizer: str | None = None
    setup: Setup | None = None
    streams: dict[str, Stream] = field(default_factory=dict)
    """The last one loaded, and any that were handed over."""
    post: Callable[[Message], object] = lambda _: None

    def __post_init__(self) -> None:
        self.growing: set[str] = set()
        self.captured: set[str] = set()
        self.pool.progress = self._doing
        self._kept = set(self.streams)
        self._candidates: dict[str, Candidate] = {}
        self._latest: dict[str, Callable[[], None]] = {}
        self._queue: SimpleQueue[str] = SimpleQueue()
        self._drawn = threading.Event()
        # Not one of Textual's workers: the app would wait at exit for an engine that is importing.
        threading.Thread(target=self._work, daemon=True).start()

    def show(self, settings: Settings, *, reread: bool = False) -> None:
        def job() -> None:
            try:
                self._show(settings, reread)
            except StreamcheckError as error:
                self.post(Told(str(error), failed=True, settings=settings))

        self._submit("show", job)

    def drawn(self) -> None:
        self._drawn.set()

    def forget_parsers(self) -> None:
        def job() -> None:
            self.pool.forget_parsers()
            self._candidates.clear()

        self._submit("forget", job)

    def trace(self, outline: Outline, row: int) -> None:
        def job() -> None:
            by_name = {candidate.name: candidate for candidate in self._candidates.values()}
            traces = {}
            for place, sender in enumerate(outline.table.senders):
                column = sender.column
                if isinstance(column, Replayed) and column.name in by_name:
                    with suppress(Unreplayable):  # Its column already says how it fares.
                        if trace := trace_at(by_name[column.name], column, *outline.rows[row][1]):
                            traces[place] = trace
            self.post(Traced(outline, row, traces))

        self._submit("trace", job)

    def search(self, outline: Outline, wanted: str, after: int) -> None:
        def job() -> None:
            self.post(Found(outline, wanted, outline.search(wanted, after)))

        self._submit("search", job)

    def save(self, outline: Outline, path: str) -> None:
        def job() -> None:
            save_steps(outline.analysis, user_path(path))
            self.post(Told(f"saved in {path}"))

        self._submit(f"save {path}", job)

    def _submit(self, kind: str, job: Callable[[], None]) -> None:
        self._latest[kind] = job
        self._queue.put(kind)

    def _work(self) -> None:
        while True:
            if job := self._latest.pop(self._queue.get(), None):
                try:
                    job()
                except StreamcheckError as error:
                    self.post(Told(str(error), failed=True))
                except Exception as error:  # A fault of ours: the app ends with its traceback.
                    self.post(Broke(error))

    @contextmanager
    def _doing(self, doing: str) -> Iterator[None]:
        self.post(Busy(doing))
        try:
            yield
        finally:
            self.post(Busy(""))

    def _show(self, settings: Settings, reread: bool) -> None:
        name = settings.file
        is_new = name not in self.streams
        whole = name not in self.growing
        if is_new and os.path.isfile(name) and Path(name).stat().st_size > 4 * _FIRST_LOOK_BYTES:  # noqa: PTH113
            with suppress(StreamcheckError):  # The whole file will say what is wrong with it.
                start = load_stream(name, self.request, most=_FIRST_LOOK_BYTES)
                self._present(replace(settings, what_if=AS_IT_WAS), start, [], whole=False)
        if is_new or (reread and name not in self._kept):
            with self._doing(f"reading {name}"):
                loaded = load_stream(name, self.request, self.tokenizer)
            self.streams = {key: self.streams[key] for key in self._kept} | {name: loaded}
        stream = self.streams[name]
        new = [spec for spec in settings.specs if spec not in self._candidates]
        if is_new and not all(isinstance(read_spec(spec), Setup) for spec in new):
            self._present(replace(settings, specs=()), stream, [], whole=whole)
        with self._doing("loading the parsers"):
            self._candidates.update(zip(new, self.pool.candidates(new), strict=True))
        self._present(settings, stream, [self._candidates[s] for s in settings.specs], whole=whole)

    def _present(
        self, settings: Settings, stream: Stream, candidates: list[Candidate], *, whole: bool
    ) -> None:
        with self._doing("running the parsers" if candidates else "judging"):
            setup = self.setup or recorded_setup(stream)
            analysis = analyse(stream, setup, candidates, what_if=settings.what_if)
            choices = list(analysis.stepped.stream.choices)
            outline = Outline(analysis, choices[settings.choice % len(choices)], whole=whole)
        self._drawn.clear()
        self.post(Shown(settings, outline))
        # Python runs one thread at a time, so more work now would hold that screen up.
        self._drawn.wait(0.5)
