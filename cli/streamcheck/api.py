"""The functions and the class that `streamcheck` exports. docs/python.md describes them.

Each function is the method of the same name on a `Session` that lasts for that one call.
"""

import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import msgspec

from streamcheck.analysis import session as core
from streamcheck.analysis.check import with_markup_judged
from streamcheck.analysis.report import (
    Choice,
    DiagnosisReport,
    FindingReport,
    ReplayReport,
    Report,
    ToolCall,
    to_choice,
    to_report,
)
from streamcheck.detect.family import Clues, detect_family
from streamcheck.detect.markup import opener_in_prompt
from streamcheck.engines.parser_under_test import STEP_SECONDS
from streamcheck.errors import StreamcheckError
from streamcheck.model.inputs import LoadedInput, RawText
from streamcheck.model.model_family import with_model_family
from streamcheck.model.output import Output
from streamcheck.model.request import Request
from streamcheck.model.schedule import Schedule, parse_sizes
from streamcheck.model.stream import ChunkChoice
from streamcheck.rules import find_rules
from streamcheck.sources.family_options import families_for
from streamcheck.sources.files import as_tool, read_request
from streamcheck.sources.loading import Loader
from streamcheck.sources.samples import SCENARIO_PREFIX
from streamcheck.sweeping.baseline import apply_baseline, write_baseline
from streamcheck.sweeping.inputs import inputs_for
from streamcheck.sweeping.report import FaultReport, SweepReport, to_sweep_report
from streamcheck.sweeping.search import SweepResult, sweep_input
from streamcheck_parsers.boundary import ParserContext, Step, Unreplayable
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.parser_config import REFERENCE

__all__ = [
    "Choice",
    "DiagnosisReport",
    "FaultReport",
    "FindingReport",
    "ReplayReport",
    "Report",
    "Session",
    "SweepReport",
    "ToolCall",
    "assert_no_faults",
    "check",
    "load",
    "parse",
    "replay",
    "sweep",
]

PathName = str | os.PathLike[str]
Names = str | Sequence[str]


class Session:
    """Has the same functions as the module, and keeps each engine loaded between their calls.

    Use it as a context manager, or call `close`. `plugins` are loaded into every engine, and
    `family` is the default for each call's own.
    """

    def __init__(
        self,
        *,
        plugins: Sequence[PathName] = (),
        family: PathName | None = None,
        step_timeout: float = STEP_SECONDS,
    ) -> None:
        self._plugins, self._family, self._step_timeout = _paths(plugins), family, step_timeout
        self._cores: dict[tuple[str, ...], core.Session] = {}
        self._cleanup = ExitStack()
        self._baselines_being_saved: dict[Path, list[SweepResult]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the engines' processes. A later call starts them again."""
        self._cores.clear()
        self._cleanup.close()

    def load(
        self,
        source: PathName,
        *,
        request: Mapping[str, Any] | PathName | None = None,
        tokenizer: PathName | None = None,
        raw: bool = False,
        stream: int | None = None,
        family: PathName | None = None,
    ) -> LoadedInput:
        """As `streamcheck.load`."""
        if isinstance(request, str | os.PathLike):
            request = read_request(os.fspath(request))
        loader = Loader(
            _families(self._or_default(family), tokenizer),
            request=None if request is None else Request(request),
            tokenizer=None if tokenizer is None else os.fspath(tokenizer),
            raw=raw,
            stream=stream,
        )
        return loader.load(os.fspath(source))

    def check(
        self,
        source: LoadedInput | PathName | None = None,
        /,
        *,
        server_parser: str | None = None,
        stream: int | LoadedInput | PathName | None = None,
        ignore: Names = (),
        family: PathName | None = None,
    ) -> Report:
        """As `streamcheck.check`."""
        if source is None and not isinstance(stream, int | None):
            source, stream = stream, None
        if source is None or not isinstance(stream, int | None):
            raise TypeError("check() takes one source, and perhaps the number of a stream in it")
        ignored = find_rules(_as_tuple(ignore))
        loaded, families = self._loaded(source, family, stream)
        if stream not in (None, loaded.position.number):
            raise StreamcheckError(
                f"{loaded.source}: pass stream={stream} to load, and not to check"
            )
        session = core.Session(families=families)
        analysis = with_markup_judged(session.analyse(loaded, session.server_config(server_parser)))
        result = analysis.result.without_rules(ignored)
        return to_report(msgspec.structs.replace(analysis, result=result))

    def replay(
        self,
        stream: LoadedInput | PathName,
        parser: Names,
        *,
        server_parser: str | None = None,
        stream_interval: int | None = None,
        steps: str | Sequence[int] | None = None,
        stop: Names | None = None,
        max_tokens: int | None = None,
        ignore: Names = (),
        plugins: Sequence[PathName] = (),
        family: PathName | None = None,
    ) -> Report:
        """As `streamcheck.replay`."""
        what_if = _what_if(stream_interval, steps, stop, max_tokens)
        ignored = find_rules(_as_tuple(ignore))
        loaded, families = self._loaded(stream, family)
        session = self._core(families, plugins)
        server_config = session.server_config(server_parser)
        parsers = session.parsers(_as_tuple(parser))
        analysis = session.analyse(loaded, server_config, parsers, what_if)
        for replayed in analysis.replays:
            if replayed.failed:
                raise StreamcheckError(f"{replayed.parser_name}: {replayed.not_replayed}")
        edit = msgspec.structs.replace
        replays = [edit(r, result=r.result.without_rules(ignored)) for r in analysis.replays]
        result = analysis.result.without_rules(ignored)
        return to_report(edit(analysis, result=result, replays=replays))

    def sweep(
        self,
        stream: LoadedInput | PathName,
        parser: str,
        *,
        seed: int = 0,
        budget: float | None = None,
        ignore: Names = (),
        baseline: PathName | None = None,
        plugins: Sequence[PathName] = (),
        family: PathName | None = None,
    ) -> SweepReport:
        """As `streamcheck.sweep`. A baseline that this session creates gets all its sweeps."""
        ignored = find_rules(_as_tuple(ignore))
        loaded, families = self._loaded(stream, family)
        session = self._core(families, plugins)
        [under_test] = session.parsers([parser])
        result = sweep_input(
            loaded, under_test, families, seed=seed, budget=budget, ignored=ignored
        )
        report = to_sweep_report(result, self._replay_options(loaded, parser, plugins, family))
        if baseline is None:
            return report
        self._save_if_new(path := Path(baseline).absolute(), result, seed)
        return apply_baseline(path, [result], [report], seed, ignored)[0]

    def parse(
        self,
        text: str,
        parser: str | None = None,
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        prompt: str | None = None,
        family: PathName | None = None,
    ) -> Choice:
        """As `streamcheck.parse`."""
        request = {"tools": [as_tool(tool) for tool in tools]} if tools else {}
        session = self._core(_families(self._or_default(family)))
        default = REFERENCE if session.families.given else "qwen3"
        [under_test] = session.parsers([default if parser is None else parser])
        used = under_test.declared_config.family or session.families.given
        if under_test.follows_reply:
            used = detect_family(Clues(session.families, text, prompt=prompt or "")).family
        if used:
            prompt = opener_in_prompt(used, text) if prompt is None else prompt
            stop_tokens = (token for token in used.stop_tokens if text.rstrip().endswith(token))
            text = next((text.rstrip().removesuffix(token) for token in stop_tokens), text)
        if under_test.engine == "vllm":
            raise StreamcheckError(f"{under_test.name} needs token IDs: use replay")
        markers = session.families.non_special_marker_tokens
        context = ParserContext(request, prompt, extra_markers=markers)
        if under_test.follows_reply:
            context = replace(context, family_definition=used)
        try:
            [run] = under_test.runner.run(context, [[Step((), text, "stop")]])
        except Unreplayable as error:
            raise StreamcheckError(f"{under_test.name}: {error}") from error
        if run.crash:
            raise StreamcheckError(f"{under_test.name} raised {run.crash.summary}")
        [delta] = run.deltas
        finish_reason = "tool_calls" if delta.tool_calls else "stop"
        return to_choice(Output(0, [ChunkChoice(1, 0, delta, finish_reason=finish_reason)]))

    def scenarios(
        self, parser: str, patterns: Names = (), *, family: PathName | None = None
    ) -> list[str]:
        """Return the names of the built-in scenarios in a parser's format, to pass to `sweep`.

        `patterns`, such as "*call*", choose among them.
        """
        session = self._core(_families(self._or_default(family)))
        [under_test] = session.parsers([parser])
        names = [SCENARIO_PREFIX + p.removeprefix(SCENARIO_PREFIX) for p in _as_tuple(patterns)]
        inputs = inputs_for(under_test, names, session.families)
        return [*inputs.names, *inputs.generated]

    def serve(
        self,
        *sources: PathName,
        parser: str | None = None,
        pace: bool = False,
        stream_interval: int | None = None,
        steps: str | Sequence[int] | None = None,
        stop: Names | None = None,
        max_tokens: int | None = None,
        raw: bool = False,
        tokenizer: PathName | None = None,
        family: PathName | None = None,
    ) -> AbstractContextManager[str]:
        """Play these inputs on a free port, as the `serve` command does. `with` gives the URL."""
        from streamcheck.serving.loading import PlaybackLoader
        from streamcheck.serving.server import PlaybackServer

        what_if = _what_if(stream_interval, steps, stop, max_tokens)
        families = _families(self._or_default(family), tokenizer)
        session, specs = self._core(families), [] if parser is None else [parser]
        location = None if tokenizer is None else os.fspath(tokenizer)
        loader = Loader(families, tokenizer=location, raw=raw, parser_specs=specs)
        under_test = next(iter(session.parsers(specs)), None)
        playbacks = PlaybackLoader(session, loader, under_test, what_if).load(_paths(sources))
        return PlaybackServer(playbacks, pace=pace).running()

    def _core(self, families: FamilyTable, plugins: Sequence[PathName] = ()) -> core.Session:
        """An engine loads its plugins once, so each set of them needs workers of its own."""
        paths = tuple(dict.fromkeys([*self._plugins, *_paths(plugins)]))
        if paths not in self._cores:
            self._cores[paths] = self._cleanup.enter_context(
                core.Session(paths, self._step_timeout, families=families)
            )
        self._cores[paths].families = families
        return self._cores[paths]

    def _or_default(self, family: PathName | None) -> PathName | None:
        return self._family if family is None else family

    def _loaded(
        self, source: LoadedInput | PathName, family: PathName | None, stream: int | None = None
    ) -> tuple[LoadedInput, FamilyTable]:
        """Return the input, and the families to judge it by."""
        if not isinstance(source, LoadedInput):
            source, family = self.load(source, stream=stream, family=family), None
        families = with_model_family(_families(family), source.model_family)
        # The tokens of plain output were made for the family that it was loaded with.
        given = families.given if family is not None else None
        if given and isinstance(source, RawText) and source.default_parser != given.name:
            raise StreamcheckError(f"{source.source}: for plain output, pass family= to load")
        return source, families

    def _replay_options(
        self, loaded: LoadedInput, parser: str, plugins: Sequence[PathName], family: PathName | None
    ) -> list[str]:
        """Return the options with which the `replay` command opens the same input and parser."""
        words = ["--parser", parser]
        for plugin in [*self._plugins, *_paths(plugins)]:
            words += ["--plugin", plugin]
        if loaded.tokenizer:
            words += ["--tokenizer", loaded.tokenizer.location]
        if (family := self._or_default(family)) is not None:
            words += ["--family", os.fspath(family)]
        return words

    def _save_if_new(self, path: Path, result: SweepResult, seed: int) -> None:
        if not os.path.lexists(path):
            self._baselines_being_saved[path] = []
        if (saved := self._baselines_being_saved.get(path)) is None:
            return
        if result.schedules_run < result.schedules_planned:
            raise StreamcheckError(f"saving {path} needs a whole sweep: leave out the budget")
        saved.append(result)
        write_baseline(path, saved, seed)


def load(
    source: PathName,
    *,
    request: Mapping[str, Any] | PathName | None = None,
    tokenizer: PathName | None = None,
    raw: bool = False,
    stream: int | None = None,
    family: PathName | None = None,
) -> LoadedInput:
    """Open a recording, a saved stream, a sample, a scenario or, with `raw`, plain model output.

    `request` is the request's body, or a file that holds it. A recording has its own. `stream`
    chooses among the streams of a file that has several, and counts from 1. `family` is what
    `--family` takes. The result keeps it, so the other functions do not need it again.
    """
    return Session().load(
        source, request=request, tokenizer=tokenizer, raw=raw, stream=stream, family=family
    )


def check(
    source: LoadedInput | PathName | None = None,
    /,
    *,
    server_parser: str | None = None,
    stream: int | LoadedInput | PathName | None = None,
    ignore: Names = (),
    family: PathName | None = None,
) -> Report:
    """Return the findings on what the server sent, or on the markup of plain model output.

    `stream` chooses among the streams of a file that has several. With no `source`, it is the
    source itself, as it is in `replay` and `sweep`.
    """
    return Session().check(
        source, server_parser=server_parser, stream=stream, ignore=ignore, family=family
    )


def replay(
    stream: LoadedInput | PathName,
    parser: Names,
    *,
    server_parser: str | None = None,
    stream_interval: int | None = None,
    steps: str | Sequence[int] | None = None,
    stop: Names | None = None,
    max_tokens: int | None = None,
    ignore: Names = (),
    plugins: Sequence[PathName] = (),
    family: PathName | None = None,
) -> Report:
    """Check what the server sent, and run the same steps through one parser or several."""
    with Session(plugins=plugins) as session:
        return session.replay(
            stream,
            parser,
            server_parser=server_parser,
            stream_interval=stream_interval,
            steps=steps,
            stop=stop,
            max_tokens=max_tokens,
            ignore=ignore,
            family=family,
        )


def sweep(
    stream: LoadedInput | PathName,
    parser: str,
    *,
    seed: int = 0,
    budget: float | None = None,
    ignore: Names = (),
    baseline: PathName | None = None,
    plugins: Sequence[PathName] = (),
    family: PathName | None = None,
) -> SweepReport:
    """Find the schedules under which a parser gets this stream's tokens wrong.

    The faults that the file `baseline` lists are marked as known. If it does not exist, this
    sweep's faults are saved in it.
    """
    with Session(plugins=plugins) as session:
        return session.sweep(
            stream,
            parser,
            seed=seed,
            budget=budget,
            ignore=ignore,
            baseline=baseline,
            family=family,
        )


def parse(
    text: str,
    parser: str | None = None,
    *,
    tools: Sequence[Mapping[str, Any]] | None = None,
    prompt: str | None = None,
    family: PathName | None = None,
) -> Choice:
    """Split a model's whole output into reasoning, content and tool calls.

    `prompt` is the text that the model continued, which may have opened the reasoning. Without it,
    the reasoning is taken to be open if the text closes it without having opened it.

    The default parser is the reference parser for `family`, or else `qwen3`.
    """
    with Session() as session:
        return session.parse(text, parser, tools=tools, prompt=prompt, family=family)


def assert_no_faults(*reports: SweepReport) -> None:
    """Raise AssertionError if a sweep has a fault that is not in its baseline.

    The message has each fault, its simplest schedule, and the command that reproduces it.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line, and not this function.
    if any(not fault.known for report in reports for fault in report.faults):
        from streamcheck.views.sweeps import faults_as_text

        raise AssertionError(faults_as_text(reports))


def _what_if(
    interval: int | None, steps: str | Sequence[int] | None, stop: Names | None, limit: int | None
) -> Schedule:
    if interval is not None and interval < 1:
        raise StreamcheckError("the stream interval must be at least 1")
    if limit is not None and limit < 1:
        raise StreamcheckError("max_tokens must be at least 1")
    if steps is not None and interval:
        raise StreamcheckError("give steps or stream_interval, not both")
    sizes = parse_sizes(steps) if isinstance(steps, str) else steps
    if sizes is not None and not (sizes and all(isinstance(n, int) and n > 0 for n in sizes)):
        raise StreamcheckError('steps takes sizes of at least 1, such as [1, 1, 2] or "1x2,2"')
    return Schedule(
        sizes=None if sizes is None else tuple(sizes),
        interval=interval,
        stop=None if stop is None else _as_tuple(stop),
        max_tokens=limit,
    )


def _paths(paths: Sequence[PathName] | PathName) -> list[str]:
    return [
        os.fspath(each) for each in ([paths] if isinstance(paths, str | os.PathLike) else paths)
    ]


def _families(family: PathName | None, tokenizer: PathName | None = None) -> FamilyTable:
    source, location = (None if each is None else os.fspath(each) for each in (family, tokenizer))
    return families_for(source, location, notify=lambda text: warnings.warn(text, stacklevel=2))


def _as_tuple(value: str | Sequence[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)
