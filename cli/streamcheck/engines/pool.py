"""Turns specs into parsers, keeping one worker for each environment while a command runs."""

import os
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from streamcheck.engines.builtin import STEP_SECONDS, reference
from streamcheck.engines.environments import Environment, Progress, locate
from streamcheck.engines.remote import RemoteParser
from streamcheck.engines.specs import (
    PACKAGES,
    EngineName,
    EngineSpec,
    UserSpec,
    home_of,
    read_spec,
    setup_of,
)
from streamcheck.engines.worker import Worker
from streamcheck.errors import StreamcheckError
from streamcheck.judge.replaying import Candidate, Origin
from streamcheck.sources.files import user_path
from streamcheck_parsers.boundary import Offer, Unreplayable
from streamcheck_parsers.setups import Setup

_IMPORT_SECONDS = 600.0
_OWN = Environment(sys.executable)


class Pool:
    def __init__(
        self,
        plugins: Sequence[str] = (),
        step_seconds: float = STEP_SECONDS,
        progress: Progress = nullcontext,
    ) -> None:
        self.plugins = [_existing(user_path(plugin)) for plugin in plugins]
        self.progress = progress
        self._step_seconds = step_seconds
        self._environments: dict[EngineName, Environment] = {}
        self._workers: dict[Environment, Worker] = {}
        self._offers: dict[tuple[Environment, str], Offer] = {}
        self._stack = ExitStack()
        self._has_user_parser = False
        self._printed = ""
        self._starting = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def candidates(self, specs: Sequence[str]) -> list[Candidate]:
        read = [read_spec(spec) for spec in specs]
        for spec in read:
            if isinstance(spec, UserSpec):
                _existing(spec.path)
        names = [spec.name for spec in read if isinstance(spec, EngineSpec)]
        for name in names:
            self._environment(name)
        for name in names:  # Several engines import side by side.
            self.worker(name).send("offer", name.engine, self.plugins)
        candidates = []
        for text, spec in zip(specs, read, strict=True):
            try:
                candidates.append(self._candidate(spec))
            except Unreplayable as error:
                raise StreamcheckError(f"{text}: {error}") from error
        return candidates

    def printed(self) -> str:
        """Return what the user's own parsers have printed since the last call."""
        log = self._workers[_OWN].log() if self._has_user_parser and _OWN in self._workers else ""
        log = log.partition("Fatal Python error")[0]
        new, self._printed = log.removeprefix(self._printed), log
        return new

    def forget_parsers(self) -> None:
        """Have the next `candidates` read the parsers' source again, but not their engines'."""
        self._offers.clear()
        for worker in self._workers.values():
            worker.send("forget_parsers")

    def worker(self, name: EngineName) -> Worker:
        return self._worker_in(self._environment(name))

    def offer(self, name: EngineName) -> Offer:
        key = self._environment(name), name.engine
        if key not in self._offers:
            worker = self.worker(name)
            where = f" from {name.where}" if name.where else ""
            try:
                with self.progress(f"importing {PACKAGES[name.engine]}{where}"):
                    offer = worker.call(
                        "offer", name.engine, self.plugins, patience=_IMPORT_SECONDS
                    )
            except Unreplayable as error:
                raise StreamcheckError(f"{'@'.join(filter(None, name))}: {error}") from error
            self._offers[key] = offer
        return self._offers[key]

    def _environment(self, name: EngineName) -> Environment:
        if name not in self._environments:
            self._environments[name] = locate(name, self.progress)
        return self._environments[name]

    def _worker_in(self, environment: Environment) -> Worker:
        with self._starting:
            if environment not in self._workers or not self._workers[environment].alive:
                self._workers[environment] = Worker(environment, self._step_seconds)
                self._stack.callback(self._workers[environment].close)
            return self._workers[environment]

    def _candidate(self, spec: Setup | EngineSpec | UserSpec) -> Candidate:
        if isinstance(spec, Setup):
            return reference(spec)
        if isinstance(spec, UserSpec):
            self._has_user_parser = True
            opening = "open_user_parser", _existing(spec.path), spec.class_name
            parser = RemoteParser(partial(self._worker_in, _OWN), opening, 3 * self._step_seconds)
            name = f"{spec.path.name}:{spec.class_name}"
            origin = Origin("file", opening[1:])
            if parser.description is None:
                return Candidate(name, parser, roles=None, origin=origin)
            try:
                return replace(
                    reference(setup_of(parser.description)), name=name, parser=parser, origin=origin
                )
            except StreamcheckError as error:
                raise Unreplayable(f"its `setup`: {error}") from error
        engine = spec.name.engine
        name = f"{engine}@{self.offer(spec.name).version}"
        parser = RemoteParser(
            partial(self.worker, spec.name),
            ("open_engine_parser", engine, spec.parsers, self.plugins),
            _IMPORT_SECONDS,
        )
        roles = parser.description
        return Candidate(
            name if engine == "hf" else f"{name}:{roles.name}",
            parser,
            roles=(bool(roles.reasoning), bool(roles.tool)),
            needs_ids=engine == "vllm",
            uses_tokenizer=True,
            origin=Origin(engine, (roles.reasoning, roles.tool), self.plugins),
            home=home_of(roles.reasoning, roles.tool),
        )


def _existing(path: Path) -> str:
    if not os.path.isfile(path):  # noqa: PTH113 - never raises
        raise StreamcheckError(f"{path}: no such file")
    return str(path.absolute())
