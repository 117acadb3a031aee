"""Keeps one worker for each Python environment, so that an engine is imported only once."""

import os
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from pathlib import Path

from streamcheck.engines.cache import Progress
from streamcheck.engines.environments import Environment, locate
from streamcheck.engines.parser_under_test import EngineParsers, ParserUnderTest
from streamcheck.engines.remote import RemoteParser
from streamcheck.engines.specs import (
    PACKAGES,
    SERVERS,
    EngineName,
    EngineSpec,
    UserSpec,
    parse_config_spec,
)
from streamcheck.engines.worker import NeedsFullInstall, SourceChanged, Worker
from streamcheck.errors import StreamcheckError
from streamcheck.sources.files import user_path
from streamcheck.user_cache import cache_folder
from streamcheck_parsers.boundary import EngineInfo, ParserNames, Unreplayable
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.parser_config import ParserConfig, config_in_family, known_config
from streamcheck_parsers.worker.left_out import Needed

_IMPORT_SECONDS = 600.0
_OWN_ENVIRONMENT = Environment(sys.executable)
"""Where a user's class runs."""


class WorkerPool:
    def __init__(self, plugins: Sequence[str], step_seconds: float, progress: Progress) -> None:
        self.plugins = [_existing_file(user_path(plugin)) for plugin in plugins]
        self.progress = progress
        self.source_changed = threading.Event()
        """`--watch` sets it. While it is set, each call to a worker raises SourceChanged."""
        self.may_use_full_install = True
        """A forked job leaves such work to the first job, which can show the install's progress."""
        self._step_seconds = step_seconds
        self._environments: dict[EngineName, Environment] = {}
        self._workers: dict[Environment, Worker] = {}
        self._engine_infos: dict[tuple[Environment, str], EngineInfo] = {}
        self._cleanup = ExitStack()
        self._has_user_parser = False
        self._log_seen = ""
        self._starting = threading.Lock()

    def close(self) -> None:
        self._cleanup.close()

    def check_source_unchanged(self) -> None:
        if self.source_changed.is_set():
            raise SourceChanged

    def find_engines(self, specs: Sequence[EngineSpec | UserSpec]) -> list[EngineName]:
        """Check that all the specs can be found, and install the releases that they name."""
        for spec in specs:
            if isinstance(spec, UserSpec):
                _existing_file(spec.path)
        names = [spec.name for spec in specs if isinstance(spec, EngineSpec)]
        names = [name for name in names if name.engine not in SERVERS]
        for name in names:
            self._environment(name)
        return names

    def start_importing(self, specs: Sequence[EngineSpec | UserSpec]) -> None:
        """Let the engines import in parallel."""
        for name in self.find_engines(specs):
            self.worker(name).send("import_engine", name.engine, self.plugins)

    def open_parser(self, spec: EngineSpec | UserSpec, families: FamilyTable) -> ParserUnderTest:
        """Load a parser in its worker. Raises Unreplayable if that fails."""
        if isinstance(spec, UserSpec):
            return self._open_user_parser(spec, families)
        engine = spec.name.engine
        if engine in SERVERS:
            from streamcheck.engines.servers.opening import open_server_parser

            with self.progress(f"starting a private {engine} server"):
                return open_server_parser(spec, families, self._cleanup)
        release = f"{engine}@{self.engine_info(spec.name).version}"
        open_call = "open_engine_parser", engine, spec.parsers, self.plugins
        parser = RemoteParser(partial(self.worker, spec.name), open_call, _IMPORT_SECONDS)
        names: ParserNames = parser.description
        return ParserUnderTest(
            release if engine == "hf" else f"{release}:{names.spec}",
            parser,
            declared_config=config_in_family(names.spec, families.given)
            if families.given and any(names)
            else known_config(names.spec, families) or ParserConfig(),
            origin=EngineParsers(engine, names, self.plugins),
        )

    def take_printed(self) -> str:
        """Return what the user's own parsers have printed since the last call."""
        worker = self._workers.get(_OWN_ENVIRONMENT) if self._has_user_parser else None
        log = (worker.log() if worker else "").partition("Fatal Python error")[0]
        new, self._log_seen = log.removeprefix(self._log_seen), log
        return new

    def forget_parsers(self) -> None:
        """Make the workers read the parsers' source again. The rest of each engine stays loaded."""
        self._engine_infos.clear()
        for worker in self._workers.values():
            worker.send("forget_parsers")

    def close_engine(self, name: EngineName) -> None:
        """End an engine's worker, to free its memory. Another is started if it is used again."""
        if name in self._environments and (worker := self._workers.get(self._environments[name])):
            worker.close()

    def harmony_tokenizer(self, name: EngineName) -> str:
        """Return a folder with gpt-oss's tokenizer, which is made once from the engine's copy."""
        folder = cache_folder() / "gpt-oss-tokenizer"
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with (
                self.progress(f"saving gpt-oss's vocabulary, once, into {folder}"),
                tempfile.TemporaryDirectory(dir=folder.parent) as scratch,
            ):
                new = Path(scratch, folder.name)
                new.mkdir()
                self.worker(name).call("write_harmony_tokenizer", str(new), timeout=_IMPORT_SECONDS)
                with suppress(OSError):  # Another process has been quicker.
                    new.rename(folder)
        return str(folder)

    def use_full_install(self, name: EngineName) -> None:
        """Prepare to run the engine itself. Its parsers then run in the same worker."""
        self._environments[name] = locate(name, self.progress, needs_full=True)

    def worker(self, name: EngineName) -> Worker:
        last = self._workers.get(self._environment(name))
        if last and last.needed:
            self._move_to_full_install(name, last.needed)
        return self._worker_in(self._environment(name))

    def engine_info(self, name: EngineName) -> EngineInfo:
        """Return the engine's version and parser names, importing it if that is still to do."""
        key = self._environment(name), name.engine
        if key not in self._engine_infos:
            where = f" from {name.where}" if name.where else ""
            try:
                worker = self.worker(name)
                with self.progress(f"importing {PACKAGES[name.engine]}{where}"):
                    info = worker.call(
                        "import_engine", name.engine, self.plugins, timeout=_IMPORT_SECONDS
                    )
            except NeedsFullInstall:
                return self.engine_info(name)
            except Unreplayable as error:
                raise StreamcheckError(f"{'@'.join(filter(None, name))}: {error}") from error
            self._engine_infos[key] = info
        return self._engine_infos[key]

    def _move_to_full_install(self, name: EngineName, needed: Needed) -> None:
        reason = f"a parser or plugin needs {needed.module}, which the small install leaves out"
        if not self.may_use_full_install:
            raise RuntimeError(reason)

        def progress(doing: str) -> AbstractContextManager[object]:
            return self.progress(f"{reason}: {doing}")

        release = EngineName(needed.engine, needed.version)
        self._environments[name] = full = locate(release, progress, needs_full=True)
        with progress(f"importing the full {PACKAGES[release.engine]} {release.where}"):
            self._engine_infos[full, name.engine] = self._worker_in(full).call(
                "import_engine", name.engine, self.plugins, timeout=_IMPORT_SECONDS
            )

    def _open_user_parser(self, spec: UserSpec, families: FamilyTable) -> ParserUnderTest:
        self._has_user_parser = True
        path = _existing_file(spec.path)
        open_call = "open_user_parser", path, spec.class_name
        worker = partial(self._worker_in, _OWN_ENVIRONMENT)
        parser = RemoteParser(worker, open_call, 3 * self._step_seconds)
        name, origin = f"{spec.path.name}:{spec.class_name}", UserSpec(Path(path), spec.class_name)
        setup: str | None = parser.description
        if setup is None:
            return ParserUnderTest(name, parser, ParserConfig(), origin, infers_config=True)
        try:
            return ParserUnderTest(name, parser, parse_config_spec(setup, families), origin)
        except StreamcheckError as error:
            raise Unreplayable(f"its `setup`: {error}") from error

    def _environment(self, name: EngineName) -> Environment:
        if name not in self._environments:
            self._environments[name] = locate(name, self.progress)
        return self._environments[name]

    def _worker_in(self, environment: Environment) -> Worker:
        """Return the environment's worker, starting a new one if the last has died."""
        with self._starting:
            if environment not in self._workers or not self._workers[environment].alive:
                self._workers[environment] = Worker(
                    environment, self._step_seconds, self.check_source_unchanged
                )
                self._cleanup.callback(self._workers[environment].close)
            return self._workers[environment]


def _existing_file(path: Path) -> str:
    if not os.path.isfile(path):  # noqa: PTH113 - pathlib can raise for an odd name.
        raise StreamcheckError(f"{path}: no such file: check the path")
    return str(path.absolute())
