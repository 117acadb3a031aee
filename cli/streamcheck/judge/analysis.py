"""Judges what the server sent, and what each chosen parser makes of the same steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from streamcheck.errors import StreamcheckError
from streamcheck.judge.columns import evidence_of, generations_of, judged, with_true_steps
from streamcheck.judge.comparing import Place, first_parting, likeness
from streamcheck.judge.evidence import token_gap
from streamcheck.judge.inference import infer_family, infer_setup
from streamcheck.judge.replaying import Candidate, Replayed, replay_through
from streamcheck.judge.report import Column
from streamcheck.judge.whatif import AS_IT_WAS, WhatIf, restepped
from streamcheck.model.reply import Reply
from streamcheck.model.stream import Part, Stream
from streamcheck.rules import RULES
from streamcheck_parsers.family import Family
from streamcheck_parsers.setups import Setup

_NOT_FOR_AN_ENGINE = {"desync", "not-separated", "lost-call", "token-count", "twin-mismatch"}


@dataclass
class Analysis:
    server: Column
    setup: Setup
    inferred_from: str | None
    """None when the set-up was given."""
    stepped: Column
    """Whose steps the parsers got: the server's, or ones that no server's parser has seen."""
    replays: list[Replayed]
    what_if: str
    parting: Place | None
    """Where the replayed parsers first part."""
    true_steps_differ_at: int | None = None
    """For a local engine, the first chunk whose step is not the one rebuilt from the IDs."""


def analyse(
    stream: Stream,
    setup: Setup | None = None,
    candidates: Sequence[Candidate] = (),
    *,
    what_if: WhatIf = AS_IT_WAS,
    trace: int | None = None,
) -> Analysis:
    replies = [Reply(index, _unechoed(parts, stream)) for index, parts in stream.choices.items()]
    inferred_from = None
    if stream.local:
        setup = Setup()
    if setup is None:
        setup, inferred_from = infer_setup(stream, replies)
    elif not setup.family:
        setup = replace(setup, family=infer_family(stream, replies)[0])
    gap = token_gap(stream)
    generations = {} if gap else generations_of(stream, skip_special=_skips_special(stream, setup))
    evidence = evidence_of(stream, replies, setup, generations, gap)
    rules = [r for r in RULES.values() if not (stream.local and r.name in _NOT_FOR_AN_ENGINE)]
    server = stepped = judged("server", stream, evidence, rules)

    differs_at = None
    if stream.local and not gap:
        stepped = _steps_alone(stream, _whole(setup.family))
        server.findings += stepped.findings
        true = with_true_steps(stream, generations)
        differing = (
            chunk
            for index, rebuilt in generations.items()
            for chunk, *steps in zip(rebuilt.chunks, rebuilt.steps, true[index].steps, strict=True)
            if steps[0] != steps[1]
        )
        differs_at = min(differing, default=None)
    if what_if != AS_IT_WAS:
        if gap:
            raise StreamcheckError(f"{stream.source}: cannot step it differently: {gap}")
        stepped = _steps_alone(restepped(stream, what_if), _whole(setup.family))

    replays = [replay_through(each, stepped, setup.family, gap, trace) for each in candidates]
    ran = [replay for replay in replays if not replay.refusal]
    if trace is not None and ran and not any(chunk == trace for r in ran for chunk, _ in r.steps):
        chunks = sorted(chunk for chunk, _ in ran[0].steps) or [0]
        raise StreamcheckError(
            f"{stream.source}: chunk {trace} has no step: they are in {chunks[0]} to {chunks[-1]}"
        )
    for replay in ran if stepped is server else ():
        replay.likeness = likeness(server, replay)
    return Analysis(
        server, setup, inferred_from, stepped, replays, str(what_if), first_parting(ran), differs_at
    )


def _unechoed(parts: list[Part], stream: Stream) -> list[Part]:
    """Leave out the prompt's last message, which `echo` sends ahead of the first step."""
    echoed = stream.request.echoed
    if not echoed:
        return parts
    return [part for part in parts if part.token_ids or part.delta.content != echoed]


def _skips_special(stream: Stream, setup: Setup) -> bool:
    """vLLM's tool parsers turn `skip_special_tokens` off, so that they see their markers."""
    if stream.local:
        return stream.local.skips_special_tokens
    request = stream.request
    kept_for_calls = setup.calls and request.invites_calls
    return not (request.is_set("skip_special_tokens", False) or kept_for_calls)


def _whole(family: Family | None) -> Setup:
    return Setup(family, family.reasoning, family.calls) if family else Setup()


def _steps_alone(stream: Stream, setup: Setup) -> Column:
    """Note the desyncs in steps for which there are no deltas."""
    generations = generations_of(stream, skip_special=_skips_special(stream, setup))
    if stream.local:
        generations = with_true_steps(stream, generations)
    silent = [Reply(index, ()) for index in stream.choices]
    return judged(
        "steps", stream, evidence_of(stream, silent, setup, generations, ""), [RULES["desync"]]
    )
