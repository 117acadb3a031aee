"""The functions that `streamcheck` exports. docs/python.md describes them."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from streamcheck.analysis.check import with_markup_judged
from streamcheck.analysis.report import Choice, Report, to_choice, to_report
from streamcheck.analysis.session import Session
from streamcheck.detect.family import Clues, detect_family
from streamcheck.detect.markup import opener_in_prompt
from streamcheck.errors import StreamcheckError
from streamcheck.model.inputs import LoadedInput, RawText
from streamcheck.model.model_family import with_model_family
from streamcheck.model.output import Output
from streamcheck.model.request import Request
from streamcheck.model.schedule import Schedule
from streamcheck.model.stream import ChunkChoice
from streamcheck.sources.family_options import families_for
from streamcheck.sources.files import as_tool, read_request
from streamcheck.sources.loading import Loader
from streamcheck.sweeping.report import SweepReport, to_sweep_report
from streamcheck.sweeping.search import sweep_input
from streamcheck_parsers.boundary import ParserContext, Step, Unreplayable
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.parser_config import REFERENCE

PathName = str | os.PathLike[str]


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
    if isinstance(request, str | os.PathLike):
        request = read_request(os.fspath(request))
    loader = Loader(
        _families(family, tokenizer),
        request=None if request is None else Request(request),
        tokenizer=None if tokenizer is None else os.fspath(tokenizer),
        raw=raw,
        stream=stream,
    )
    return loader.load(os.fspath(source))


def check(
    source: LoadedInput | PathName | None = None,
    /,
    *,
    server_parser: str | None = None,
    stream: int | LoadedInput | PathName | None = None,
    family: PathName | None = None,
) -> Report:
    """Return the findings on what the server sent, or on the markup of plain model output.

    `stream` chooses among the streams of a file that has several. With no `source`, it is the
    source itself, as it is in `replay` and `sweep`.
    """
    if source is None and not isinstance(stream, int | None):
        source, stream = stream, None
    if source is None or not isinstance(stream, int | None):
        raise TypeError("check() takes one source, and perhaps the number of a stream in it")
    loaded, families = _loaded(source, family, stream)
    if stream not in (None, loaded.position.number):
        raise StreamcheckError(f"{loaded.source}: pass stream={stream} to load, and not to check")
    session = Session(families=families)
    analysis = session.analyse(loaded, session.server_config(server_parser))
    return to_report(with_markup_judged(analysis))


def replay(
    stream: LoadedInput | PathName,
    parser: str | Sequence[str],
    *,
    server_parser: str | None = None,
    stream_interval: int | None = None,
    stop: str | Sequence[str] | None = None,
    plugins: Sequence[PathName] = (),
    family: PathName | None = None,
) -> Report:
    """Check what the server sent, and run the same steps through one parser or several."""
    if stream_interval is not None and stream_interval < 1:
        raise StreamcheckError("the stream interval must be at least 1")
    loaded, families = _loaded(stream, family)
    what_if = Schedule(interval=stream_interval, stop=None if stop is None else _as_tuple(stop))
    with Session([os.fspath(plugin) for plugin in plugins], families=families) as session:
        server_config = session.server_config(server_parser)
        analysis = session.analyse(
            loaded, server_config, session.parsers(_as_tuple(parser)), what_if
        )
    for replayed in analysis.replays:
        if replayed.failed:
            raise StreamcheckError(f"{replayed.parser_name}: {replayed.not_replayed}")
    return to_report(analysis)


def sweep(
    stream: LoadedInput | PathName,
    parser: str,
    *,
    seed: int = 0,
    budget: float | None = None,
    plugins: Sequence[PathName] = (),
    family: PathName | None = None,
) -> SweepReport:
    """Find the schedules under which a parser gets this stream's tokens wrong."""
    loaded, families = _loaded(stream, family)
    with Session([os.fspath(plugin) for plugin in plugins], families=families) as session:
        [under_test] = session.parsers([parser])
        result = sweep_input(loaded, under_test, session.families, seed=seed, budget=budget)
    family_option = [] if family is None else ["--family", os.fspath(family)]
    return to_sweep_report(result, ["--parser", parser, *family_option])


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
    request = {"tools": [as_tool(tool) for tool in tools]} if tools else {}
    with Session(families=_families(family)) as session:
        default = "qwen3" if family is None else REFERENCE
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


def _families(family: PathName | None, tokenizer: PathName | None = None) -> FamilyTable:
    source, location = (None if each is None else os.fspath(each) for each in (family, tokenizer))
    return families_for(source, location, notify=lambda text: warnings.warn(text, stacklevel=2))


def _loaded(
    source: LoadedInput | PathName, family: PathName | None, stream: int | None = None
) -> tuple[LoadedInput, FamilyTable]:
    """Return the input, and the families to judge it by."""
    if not isinstance(source, LoadedInput):
        source, family = load(source, stream=stream, family=family), None
    families = with_model_family(_families(family), source.model_family)
    # The tokens of plain output were made for the family that it was loaded with.
    given = families.given if family is not None else None
    if given and isinstance(source, RawText) and source.default_parser != given.name:
        raise StreamcheckError(f"{source.source}: for plain output, pass family= to load")
    return source, families


def _as_tuple(value: str | Sequence[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)
