"""The calls that a worker answers. Parsers stay here, and callers refer to them by index."""

import gc
import importlib.util
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from streamcheck_parsers.boundary import (
    Detokenizer,
    EngineInfo,
    ForcedCallForm,
    LiveParser,
    ParserContext,
    ParserNames,
    ParserRun,
    Step,
    StepPosition,
)
from streamcheck_parsers.drivers import harmony_vocabulary, hf_parser, sglang_parsers, vllm_parsers
from streamcheck_parsers.drivers.user_class import UserDriver
from streamcheck_parsers.exported import Outcome, run_exported
from streamcheck_parsers.in_process import BeforeStep, InProcessParser
from streamcheck_parsers.worker.local_engine import EngineUpdate, LocalEngine
from streamcheck_parsers.worker.packing import Packed, pack_runs, unpack_batches

_ENGINES: dict[str, tuple[Callable[[Sequence[str]], EngineInfo], Any]] = {
    "vllm": (vllm_parsers.import_engine, vllm_parsers.VllmDriver),
    "sglang": (sglang_parsers.import_engine, sglang_parsers.SglangDriver),
    "hf": (hf_parser.import_engine, hf_parser.HfDriver),
}


@contextmanager
def without_collecting() -> Iterator[None]:
    """Pause the garbage collector. An engine's import makes a million objects, and keeps them."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


class Service:
    def __init__(self, before_step: BeforeStep) -> None:
        self._before_step = before_step
        self._started = time.time() - 2  # Some file systems round a file's time down to 2 s.
        self._engine_infos: dict[str, EngineInfo] = {}
        self._parsers: list[InProcessParser] = []
        self._live: list[LiveParser] = []
        self._local: LocalEngine | None = None

    def import_engine(self, engine: str, plugins: Sequence[str]) -> EngineInfo:
        if engine not in self._engine_infos:
            with without_collecting():
                self._engine_infos[engine] = _ENGINES[engine][0](plugins)
                if not gc.get_freeze_count():
                    gc.freeze()
        return self._engine_infos[engine]

    def open_engine_parser(
        self, engine: str, names: str, plugins: Sequence[str]
    ) -> tuple[int, ParserNames]:
        driver = _ENGINES[engine][1](names, self.import_engine(engine, plugins), plugins)
        self._parsers.append(InProcessParser(driver, self._before_step))
        return len(self._parsers) - 1, driver.parser_names

    def open_user_parser(self, path: str, name: str) -> tuple[int, str | None]:
        driver = UserDriver(path, name)
        self._parsers.append(InProcessParser(driver, self._before_step))
        return len(self._parsers) - 1, None if driver.setup is None else str(driver.setup)

    def write_harmony_tokenizer(self, folder: str) -> None:
        harmony_vocabulary.write_tokenizer(folder)

    def forget_parsers(self) -> None:
        """Unload only the parsers' own modules, so that their source is read again."""
        sources = tuple(source for parser in self._parsers for source in parser.driver.source_paths)
        for name, module in list(sys.modules.items()):
            file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
            if file and file.startswith(sources):
                del sys.modules[name]
                # Cached bytecode is matched by whole seconds, so it can miss a quick edit.
                with suppress(OSError):
                    if Path(file).stat().st_mtime >= self._started:
                        Path(importlib.util.cache_from_source(file)).unlink()
        importlib.invalidate_caches()
        self._engine_infos.clear()

    def source_paths(self, parser: int) -> list[str]:
        return self._parsers[parser].driver.source_paths

    def detokenizer(self, parser: int, context: ParserContext) -> Detokenizer:
        return self._parsers[parser].detokenizer(context)

    def grammar_allows(self, parser: int, context: ParserContext, token_ids: Sequence[int]) -> bool:
        return self._parsers[parser].grammar_allows(context, token_ids)

    def run(self, parser: int, batches: Packed, trace_at: StepPosition | None) -> Packed:
        runs: list[ParserRun] = []
        for context, step_lists in unpack_batches(batches):
            runs += self._parsers[parser].run(context, step_lists, trace_at, len(runs))
        return pack_runs(runs)

    def run_whole(self, parser: int, context: ParserContext, reply: Step) -> ParserRun | None:
        return self._parsers[parser].run_whole(context, reply)

    def run_exported(self, parser: int, source: str, path: str) -> dict[str, Outcome]:
        return run_exported(source, path)

    def forced_call_form(self, parser: int, context: ParserContext) -> ForcedCallForm:
        return self._parsers[parser].forced_call_form(context)

    def start_live(self, parser: int, context: ParserContext) -> int:
        self._live.append(self._parsers[parser].start_live(context))
        return len(self._live) - 1

    def advance(self, live: int, steps: Sequence[Step]) -> ParserRun:
        return self._live[live].advance(steps)

    def start_local(
        self, model: str, arguments: Sequence[str], plugins: Sequence[str]
    ) -> EngineUpdate:
        self._local = LocalEngine(model, arguments, self.import_engine("vllm", plugins))
        return self._local.describe_tokenizer()

    def generate(self, body: Mapping[str, Any], parser_keeps_special_tokens: bool) -> EngineUpdate:
        assert self._local
        return self._local.generate(body, parser_keeps_special_tokens)

    def poll(self) -> EngineUpdate:
        assert self._local
        return self._local.poll()

    def close(self) -> None:
        if self._local:
            self._local.close()
