"""Judges what the server sent, and what each chosen parser makes of the same steps."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from streamcheck.errors import StreamcheckError
from streamcheck.judge.evidence import Evidence, gather, token_gap
from streamcheck.judge.generation import Generation, rebuild, stepping_parts
from streamcheck.judge.inference import infer_family, infer_setup
from streamcheck.judge.report import SEVERITIES, Column, Finding, Skipped
from streamcheck.judge.whatif import describe, restepped
from streamcheck.model.reply import Reply
from streamcheck.model.stream import Chunk, Part, Stream
from streamcheck.rules import RULES
from streamcheck.rules.rule import Rule, Skip
from streamcheck_parsers.boundary import Context, Delta, Parser, Step
from streamcheck_parsers.setups import Setup


@dataclass(frozen=True)
class Candidate:
    """A parser to replay, and the set-up that it is meant to follow."""

    name: str
    parser: Parser
    setup: Setup


@dataclass
class Replayed(Column):
    steps: dict[tuple[int, int], Step] = field(default_factory=dict)
    """By chunk and choice."""


@dataclass
class Analysis:
    server: Column
    setup: Setup
    inferred_from: str | None
    """None when the set-up was given."""
    stepped: Column
    """Whose steps the parsers got: the server's, or those of a what-if, which has no deltas."""
    replays: list[Replayed]
    what_if: str


def analyse(
    stream: Stream,
    setup: Setup | None = None,
    candidates: Sequence[Candidate] = (),
    *,
    interval: int | None = None,
    stops: Sequence[str] | None = None,
) -> Analysis:
    replies = [Reply(index, _unechoed(parts, stream)) for index, parts in stream.choices.items()]
    inferred_from = None
    if setup is None:
        setup, inferred_from = infer_setup(stream, replies)
    elif not setup.family:
        setup = replace(setup, family=infer_family(stream, replies)[0])
    gap = token_gap(stream)
    server = _column("server", stream, replies, setup, gap, RULES.values())
    stepped = server
    if interval is not None or stops is not None:
        if gap:
            raise StreamcheckError(f"{stream.source}: cannot step it differently: {gap}")
        stepped = _what_if(restepped(stream, interval, stops), setup)
    replays = [_replay(stepped.stream, candidate, setup, gap) for candidate in candidates]
    return Analysis(server, setup, inferred_from, stepped, replays, describe(interval, stops))


def _unechoed(parts: list[Part], stream: Stream) -> list[Part]:
    """Leave out the prompt's last message, which `echo` sends ahead of the first step."""
    echoed = stream.request.echoed
    if not echoed:
        return parts
    return [part for part in parts if part.token_ids or part.delta.content != echoed]


def _skips_special(stream: Stream, setup: Setup) -> bool:
    """vLLM's tool parsers turn `skip_special_tokens` off, so that they see their markers."""
    request = stream.request
    kept_for_calls = setup.calls and request.invites_calls
    return not (request.is_set("skip_special_tokens", False) or kept_for_calls)


def _generations(stream: Stream, skip_special: bool) -> dict[int, Generation]:
    return {
        index: rebuild(parts, stream.tokens, stream.request, skip_special=skip_special)
        for index, parts in stream.choices.items()
        if stepping_parts(parts)
    }


def _column(
    name: str,
    stream: Stream,
    replies: Sequence[Reply],
    setup: Setup,
    gap: str,
    rules: Iterable[Rule],
    generations: dict[int, Generation] | None = None,
) -> Column:
    if generations is None:
        generations = {} if gap else _generations(stream, _skips_special(stream, setup))
    evidence = {
        reply.index: gather(stream, reply, setup, generations[reply.index])
        if reply.index in generations
        else Evidence(stream, reply, setup, gap=gap or f"choice {reply.index} has no tokens")
        for reply in replies
    }
    findings, skipped = [], []
    for rule in rules:
        for index, known in evidence.items():
            for verdict in rule.check(known):
                if isinstance(verdict, Skip):
                    skipped.append(Skipped(rule.name, verdict.why))
                else:
                    severity, chunk, message, cause = verdict
                    findings.append(Finding(rule.name, severity, index, chunk, cause, message))
    findings.sort(key=lambda finding: (SEVERITIES.index(finding.severity), finding.chunk))
    return Column(name, stream, evidence, findings, list(dict.fromkeys(skipped)))


def _what_if(stream: Stream, setup: Setup) -> Column:
    replies = [Reply(index, parts) for index, parts in stream.choices.items()]
    return _column("what-if", stream, replies, setup, "", [RULES["desync"]])


def _replay(stream: Stream, candidate: Candidate, server: Setup, gap: str) -> Replayed:
    context = Context(
        stream.request.body, stream.prompt, stream.prompt_ids, stream.tokens.special_texts()
    )
    generations = {}
    if not gap:
        generations = _generations(stream, candidate.parser.skips_special_tokens(context))
        schedules = {i: dict(zip(g.chunks, g.steps, strict=True)) for i, g in generations.items()}
    elif _was_parsed(stream):
        nothing = replace(stream, chunks=[])
        return Replayed(candidate.name, nothing, {}, [], [Skipped("replay", gap)])
    else:
        schedules = {index: _content_steps(parts) for index, parts in stream.choices.items()}

    runs = candidate.parser.run(context, [list(steps.values()) for steps in schedules.values()])
    parts = [
        part
        for (index, steps), deltas in zip(schedules.items(), runs, strict=True)
        for part in _as_sent(index, steps, deltas, stream)
    ]
    parts.sort(key=lambda part: part.chunk)
    chunks = [Chunk(part.chunk, (part,), prompt_ids=stream.prompt_ids) for part in parts]
    sent = replace(stream, chunks=chunks)
    replies = [Reply(index, parts) for index, parts in sent.choices.items()]
    setup = replace(candidate.setup, family=candidate.setup.family or server.family)
    rules = [rule for rule in RULES.values() if not rule.server_only]
    column = _column(candidate.name, sent, replies, setup, gap, rules, generations)
    steps = {(chunk, i): step for i, steps in schedules.items() for chunk, step in steps.items()}
    return Replayed(**vars(column), steps=steps)


def _was_parsed(stream: Stream) -> bool:
    parts = (part for parts in stream.choices.values() for part in parts)
    return any(part.delta.reasoning or part.delta.tool_calls for part in parts)


def _content_steps(parts: Sequence[Part]) -> dict[int, Step]:
    """A server that parsed nothing has sent each step's text as it was."""
    return {
        part.chunk: Step(part.token_ids or (), part.delta.content, part.finish_reason)
        for part in parts
        if part.delta.content or part.finish_reason
    }


def _as_sent(
    index: int, steps: dict[int, Step], deltas: Sequence[Delta], stream: Stream
) -> Iterable[Part]:
    """Put a parser's deltas into parts, with the finish reason that a server would give them."""
    called = any(delta.tool_calls for delta in deltas) and not stream.request.named_tool
    for (chunk, step), delta in zip(steps.items(), deltas, strict=True):
        finish = "tool_calls" if called and step.finish_reason == "stop" else step.finish_reason
        yield Part(chunk, index, delta, step.token_ids, finish)
