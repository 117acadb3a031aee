"""The functions that `streamcheck` exports."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from streamcheck.engines.pool import Pool
from streamcheck.engines.specs import recorded_setup, setup_of
from streamcheck.errors import StreamcheckError
from streamcheck.judge.analysis import analyse
from streamcheck.judge.detection import guess_prompt_ending
from streamcheck.judge.publish import publish
from streamcheck.judge.report import Choice, Report, as_choice
from streamcheck.judge.whatif import WhatIf
from streamcheck.model.reply import Reply
from streamcheck.model.request import Request
from streamcheck.model.stream import Part, Stream
from streamcheck.sources.files import as_tool, read_request
from streamcheck.sources.loading import load_stream
from streamcheck.sweeping.publish import SweepReport, publish_sweep
from streamcheck.sweeping.search import sweep_stream
from streamcheck_parsers.boundary import Context, Step, Unreplayable

PathName = str | os.PathLike[str]


def load(
    source: PathName,
    *,
    request: Mapping[str, Any] | PathName | None = None,
    tokenizer: PathName | None = None,
    raw: bool = False,
) -> Stream:
    """Open a recording, a saved stream or a sample or, with `raw`, plain model output.

    `request` is the body or a file that holds it, for a stream that is not a recording.
    """
    if isinstance(request, str | os.PathLike):
        request = read_request(os.fspath(request))
    return load_stream(
        os.fspath(source),
        None if request is None else Request(request),
        None if tokenizer is None else os.fspath(tokenizer),
        raw=() if raw else None,
    )


def check(stream: Stream | PathName, *, server_parser: str | None = None) -> Report:
    """Judge what the server sent."""
    return replay(stream, (), server_parser=server_parser)


def replay(
    stream: Stream | PathName,
    parser: str | Sequence[str],
    *,
    server_parser: str | None = None,
    stream_interval: int | None = None,
    stop: str | Sequence[str] | None = None,
    plugins: Sequence[PathName] = (),
) -> Report:
    """Judge what the server sent, and run its steps through one parser or several."""
    if stream_interval is not None and stream_interval < 1:
        raise StreamcheckError("the stream interval must be at least 1")
    if not isinstance(stream, Stream):
        stream = load(stream)
    setup = recorded_setup(stream) if server_parser is None else setup_of(server_parser)
    stops = None if stop is None else _listed(stop)
    with Pool([os.fspath(plugin) for plugin in plugins]) as pool:
        candidates = pool.candidates(_listed(parser))
        analysis = analyse(stream, setup, candidates, what_if=WhatIf(stream_interval, stops))
    for replayed in analysis.replays:
        if replayed.failed:
            raise StreamcheckError(f"{replayed.name}: {replayed.refusal}")
    return publish(analysis)


def sweep(
    stream: Stream | PathName,
    parser: str,
    *,
    seed: int = 0,
    budget: float | None = None,
    plugins: Sequence[PathName] = (),
) -> SweepReport:
    """Find the schedules under which a parser gets this stream's tokens wrong."""
    if not isinstance(stream, Stream):
        stream = load(stream)
    with Pool([os.fspath(plugin) for plugin in plugins]) as pool:
        [candidate] = pool.candidates([parser])
        return publish_sweep(
            sweep_stream(stream, candidate, seed=seed, budget=budget), ["--parser", parser]
        )


def parse(
    text: str,
    parser: str = "qwen3",
    *,
    tools: Sequence[Mapping[str, Any]] | None = None,
    prompt: str | None = None,
) -> Choice:
    """Split a model's whole output into reasoning, content and calls.

    `prompt` is the text that the model continued, which may have opened the reasoning. Without
    it, that is taken to be so if the text closes a reasoning that it has not opened.
    """
    request = {"tools": [as_tool(tool) for tool in tools]} if tools else {}
    with Pool() as pool:
        [candidate] = pool.candidates([parser])
        if family := candidate.home.family:
            prompt = guess_prompt_ending(family, text) if prompt is None else prompt
            ends = (end for end in family.turn_ends if text.rstrip().endswith(end))
            text = next((text.rstrip().removesuffix(end) for end in ends), text)
        steps = [Step((), text, "stop")]
        if candidate.needs_ids:
            raise StreamcheckError(f"{candidate.name} needs token IDs: use replay")
        try:
            [run] = candidate.parser.run(Context(request, prompt), [steps])
        except Unreplayable as error:
            raise StreamcheckError(f"{candidate.name}: {error}") from error
    if run.crash:
        raise StreamcheckError(f"{candidate.name} raised {run.crash.summary}")
    [delta] = run.deltas
    finish_reason = "tool_calls" if delta.tool_calls else "stop"
    return as_choice(Reply(0, [Part(1, 0, delta, finish_reason=finish_reason)]))


def _listed(value: str | Sequence[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)
