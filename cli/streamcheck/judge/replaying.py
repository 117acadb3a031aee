"""Runs a stream's steps through one parser, and judges its deltas as if a server had sent them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from streamcheck.judge.columns import evidence_of, generations_of, judged, with_true_steps
from streamcheck.judge.comparing import Likeness
from streamcheck.judge.detection import Detected
from streamcheck.judge.evidence import Evidence
from streamcheck.judge.findings import Column, Skipped
from streamcheck.judge.generation import Generation
from streamcheck.judge.inference import infer_setup
from streamcheck.model.reply import Reply
from streamcheck.model.request import Request
from streamcheck.model.stream import Chunk, Part, Stream
from streamcheck.rules import RULES
from streamcheck_parsers.boundary import Context, Parser, Run, Step, Trace, Unreplayable
from streamcheck_parsers.family import Family
from streamcheck_parsers.reference.grammar import grammar_for
from streamcheck_parsers.reference.machine import Machine
from streamcheck_parsers.reference.pieces import Kind
from streamcheck_parsers.setups import Setup, with_roles

PARSER_RULES = [rule for rule in RULES.values() if not rule.server_only]


class Stuck(Unreplayable):
    """The parser's process hung or died."""

    def __init__(self, what: str, detail: str, schedule: int, step: int) -> None:
        super().__init__(f"{what}: {detail}")
        self.what, self.detail, self.schedule, self.step = what, detail, schedule, step


class Origin(NamedTuple):
    """Whose parser it is: an engine's, by its names, or "file", with the path and the class."""

    kind: str
    names: tuple[str | None, str | None]
    plugins: Sequence[str] = ()


@dataclass(frozen=True)
class Candidate:
    """A parser to replay, and what it is meant to do."""

    name: str
    parser: Parser
    roles: tuple[bool, bool] | None
    """Whether it parses reasoning, and calls. None leaves that to be inferred from its deltas."""
    family: Family | None = None
    """None for the family of the stream."""
    needs_ids: bool = False
    uses_tokenizer: bool = False
    origin: Origin | None = None
    """None for the reference parser."""
    home: Setup = field(default_factory=Setup)
    """The formats that its names stand for, if they are known."""


@dataclass
class Replayed(Column):
    steps: dict[tuple[int, int], Step] = field(default_factory=dict)
    """By chunk and choice."""
    setup: Setup = field(default_factory=Setup)
    setup_inferred: bool = False
    context: Context | None = None
    tokenizer: str | None = None
    trace: Trace | None = None
    likeness: Likeness | None = None
    refusal: str | None = None
    """Why it was not replayed."""
    failed: bool = False
    """The parser could not do it. Otherwise a refusal is for want of evidence."""


def context_of(stream: Stream, family: Family | None) -> Context:
    return Context(
        request=stream.request.body,
        prompt=stream.prompt,
        prompt_ids=stream.prompt_ids,
        vocabulary=tuple(stream.tokens.by_id.values()),
        tokenizer=stream.tokenizer,
        family=family.name if family else None,
    )


def replay_through(
    candidate: Candidate, source: Column, family: Family | None, gap: str, trace: int | None
) -> Replayed:
    stream = source.stream
    if gap:
        return _refused(candidate, stream, gap, failed=False)
    context = replace(
        context_of(stream, family), request=with_tools(stream.request, source, family)
    )
    schedules: dict[int, dict[int, Step]] = {}
    try:
        generations = _generations(stream, candidate.parser, context)
        schedules = {i: dict(zip(g.chunks, g.steps, strict=True)) for i, g in generations.items()}
        watched = next(
            (
                (n, list(steps).index(trace))
                for n, steps in enumerate(schedules.values())
                if trace in steps
            ),
            None,
        )
        runs = candidate.parser.run(
            context, [list(s.values()) for s in schedules.values()], watched
        )
    except Stuck as stuck:
        where = ""
        if stuck.schedule >= 0:
            where = f" at chunk {list([*schedules.values()][stuck.schedule])[stuck.step]}"
        return _refused(candidate, stream, f"{stuck.what}{where}: {stuck.detail}", failed=True)
    except Unreplayable as error:
        return _refused(candidate, stream, str(error), failed=True)
    evidence = evidence_of_runs(candidate, stream, family, generations, schedules, runs)
    first = next(iter(evidence.values()))
    tokenizer = ("real" if stream.tokenizer else "stand-in") if candidate.uses_tokenizer else None
    return Replayed(
        **vars(judged(candidate.name, first.stream, evidence, PARSER_RULES)),
        steps={(chunk, i): step for i, steps in schedules.items() for chunk, step in steps.items()},
        setup=first.setup,
        setup_inferred=candidate.roles is None,
        context=context,
        tokenizer=tokenizer,
        trace=next((run.trace for run in runs if run.trace), None),
    )


def trace_at(candidate: Candidate, replayed: Replayed, chunk: int, choice: int) -> Trace | None:
    """Run the parser again as far as one step, and watch it there."""
    if not replayed.context or (chunk, choice) not in replayed.steps:
        return None
    steps = [step for (n, index), step in replayed.steps.items() if index == choice and n <= chunk]
    return candidate.parser.run(replayed.context, [steps], (0, len(steps) - 1))[0].trace


def evidence_of_runs(
    candidate: Candidate,
    stream: Stream,
    family: Family | None,
    generations: Mapping[int, Generation],
    schedules: Mapping[int, Mapping[int, Step]],
    runs: Sequence[Run],
) -> dict[int, Evidence]:
    by_choice = dict(zip(schedules, runs, strict=True))
    parts = [
        part for i, run in by_choice.items() for part in _as_sent(i, schedules[i], run, stream)
    ]
    parts.sort(key=lambda part: part.chunk)
    chunks = [
        Chunk(part.chunk, (part,), model=stream.model, prompt_ids=stream.prompt_ids)
        for part in parts
    ]
    # The parser got just these tokens, so for it none is missing.
    sent = replace(stream, chunks=chunks, local=None, tokens=replace(stream.tokens, missing=0))
    replies = [Reply(index, sent.choices.get(index, ())) for index in schedules]
    family = candidate.family or family
    if candidate.roles is None:
        setup = infer_setup(sent, replies, Detected(family, ""), of_server=False).setup
    elif candidate.family:
        setup = candidate.home
    else:
        setup = with_roles(family, *candidate.roles)
    evidence = evidence_of(sent, replies, setup, generations, "")
    for index, run in by_choice.items():
        if run.crash:
            evidence[index].crash = run.crash
            evidence[index].crash_chunk = list(schedules[index])[run.crash.step]
    return evidence


def _refused(candidate: Candidate, stream: Stream, why: str, *, failed: bool) -> Replayed:
    skipped = [Skipped(rule.name, f"not replayed: {why}") for rule in PARSER_RULES]
    return Replayed(
        candidate.name, replace(stream, chunks=[]), {}, [], skipped, refusal=why, failed=failed
    )


def _generations(stream: Stream, parser: Parser, context: Context) -> dict[int, Generation]:
    skip_special = parser.skips_special_tokens(context)
    generations = generations_of(stream, skip_special=skip_special)
    if not stream.local:
        return generations
    matters = any(
        t.special for g in generations.values() for t in g.tokens if t is not g.stop_token
    )
    fits = skip_special == stream.local.skips_special_tokens or not matters
    return with_true_steps(stream, generations) if fits else generations


def with_tools(request: Request, source: Column, family: Family | None) -> Mapping[str, object]:
    """Engines drop calls to tools not offered, so a missing request must offer those called."""
    if request.known:
        return request.body
    names = [call.name for evidence in source.evidence.values() for call in evidence.reply.calls]
    for evidence in source.evidence.values():
        if evidence.generation:
            machine = Machine(grammar_for(with_roles(family), {}, source.stream.prompt))
            pieces = machine.feed(evidence.generation.text) + machine.finish()
            names += [piece.value for piece in pieces if piece.kind is Kind.CALL]
    functions = [{"name": name, "parameters": {"type": "object"}} for name in dict.fromkeys(names)]
    tools = [{"type": "function", "function": function} for function in functions]
    return {**request.body, "tools": tools} if tools else request.body


def _as_sent(index: int, steps: Mapping[int, Step], run: Run, stream: Stream) -> Iterator[Part]:
    """Put a parser's deltas into parts, with the finish reason that a server would give them."""
    called = any(delta.tool_calls for delta in run.deltas) and not stream.request.named_tool
    for (chunk, step), delta in zip(steps.items(), run.deltas, strict=False):
        finish = "tool_calls" if called and step.finish_reason == "stop" else step.finish_reason
        yield Part(chunk, index, delta, step.token_ids, finish and (run.finish_reason or finish))
