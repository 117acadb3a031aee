"""The calls that a worker answers. Parsers and live runs stay here, and are known by number."""

import importlib.util
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from streamcheck_parsers.boundary import (
    EngineInfo,
    LiveParser,
    ParserContext,
    ParserNames,
    ParserRun,
    Step,
)
from streamcheck_parsers.drivers import hf_parser, sglang_parsers, vllm_parsers
from streamcheck_parsers.drivers.user_class import UserDriver
from streamcheck_parsers.running import Runner
from streamcheck_parsers.worker.local_engine import LocalEngine, News

_ENGINES: dict[str, tuple[Callable[[Sequence[str]], EngineInfo], Any]] = {
    "vllm": (vllm_parsers.offer, vllm_parsers.VllmDriver),
    "sglang": (sglang_parsers.offer, sglang_parsers.SglangDriver),
    "hf": (hf_parser.offer, hf_parser.HfDriver),
}


class Service:
    def __init__(self, on_step: Callable[[int, int], None]) -> None:
        self._on_step = on_step
        self._started = time.time() - 2
        self._offers: dict[str, EngineInfo] = {}
        self._runners: list[Runner] = []
        self._live: list[LiveParser] = []
        self._local: LocalEngine | None = None

    def offer(self, engine: str, plugins: Sequence[str]) -> EngineInfo:
        if engine not in self._offers:
            self._offers[engine] = _ENGINES[engine][0](plugins)
        return self._offers[engine]

    def open_engine_parser(
        self, engine: str, names: str, plugins: Sequence[str]
    ) -> tuple[int, ParserNames]:
        driver = _ENGINES[engine][1](names, self.offer(engine, plugins), plugins)
        self._runners.append(Runner(driver, self._on_step))
        return len(self._runners) - 1, driver.roles

    def open_user_parser(self, path: str, name: str) -> tuple[int, str | None]:
        driver = UserDriver(path, name)
        self._runners.append(Runner(driver, self._on_step))
        return len(self._runners) - 1, None if driver.setup is None else str(driver.setup)

    def forget_parsers(self) -> None:
        """Drop the parsers' own modules, so that they are read anew. The engine's others stay."""
        sources = tuple(source for runner in self._runners for source in runner.driver.sources)
        for name, module in list(sys.modules.items()):
            file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
            if file and file.startswith(sources):
                del sys.modules[name]
                # Cached bytecode is matched by whole seconds, so it can miss a quick edit.
                with suppress(OSError):
                    if Path(file).stat().st_mtime >= self._started:
                        Path(importlib.util.cache_from_source(file)).unlink()
        importlib.invalidate_caches()
        self._offers.clear()

    def sources(self, parser: int) -> list[str]:
        return self._runners[parser].driver.sources

    def skips_special_tokens(self, parser: int, context: ParserContext) -> bool:
        return self._runners[parser].skips_special_tokens(context)

    def run(
        self,
        parser: int,
        context: ParserContext,
        schedules: Sequence[Sequence[Step]],
        trace: tuple[int, int] | None,
    ) -> list[ParserRun]:
        return self._runners[parser].run(context, schedules, trace)

    def follow(self, parser: int, context: ParserContext) -> int:
        self._live.append(self._runners[parser].follow(context))
        return len(self._live) - 1

    def advance(self, live: int, steps: Sequence[Step]) -> ParserRun:
        return self._live[live].advance(steps)

    def start_local(self, model: str, arguments: Sequence[str], plugins: Sequence[str]) -> News:
        self._local = LocalEngine(model, arguments, self.offer("vllm", plugins))
        return self._local.introduction()

    def generate(self, body: Mapping[str, Any], parser_keeps_special_tokens: bool) -> News:
        assert self._local
        return self._local.generate(body, parser_keeps_special_tokens)

    def poll(self) -> News:
        assert self._local
        return self._local.poll()

    def close(self) -> None:
        if self._local:
            self._local.close()
