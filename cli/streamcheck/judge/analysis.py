"""Judges what the server sent, and what each chosen parser makes of the same steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from streamcheck.errors import StreamcheckError
from streamcheck.judge.columns import evidence_of, generations_of, judged, with_true_steps
from streamcheck.judge.comparing import Place, first_parting, likeness
from streamcheck.judge.detection import Detected, infer_family
from streamcheck.judge.evidence import FEW_LOGPROBS, token_gap
from streamcheck.judge.findings import Column
from streamcheck.judge.inference import infer_setup
from streamcheck.judge.replaying import Candidate, Replayed, replay_through
from streamcheck.judge.token_sources import from_text, with_generated_tokens
from streamcheck.judge.whatif import AS_IT_WAS, WhatIf, restepped
from streamcheck.model.reply import Reply
from streamcheck.model.stream import Part, Stream
from streamcheck.rules import RULES
from streamcheck_parsers.families import FAMILIES
from streamcheck_parsers.setups import Setup, with_roles

_NOT_FOR_AN_ENGINE = {"desync", "not-separated", "lost-call", "token-count", "twin-mismatch"}


@dataclass
class Analysis:
    server: Column
    setup: Setup
    inferred_from: str | None
    """None when the set-up was given."""
    detected: Detected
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
    formats: Sequence[Setup] = (),
) -> Analysis:
    """`formats` are those of parsers that are to get the steps later."""
    formats = [*formats, *(candidate.home for candidate in candidates)]
    replies = [Reply(index, _unechoed(parts, stream)) for index, parts in stream.choices.items()]
    tokened = with_generated_tokens(stream)
    detected, inferred_from = infer_family(tokened, replies), None
    if stream.local:
        setup = Setup()
    if setup is None:
        setup, inferred_from = infer_setup(tokened, replies, detected)
    elif setup.family:
        detected = Detected(setup.family, "the set-up given")
    else:
        setup = replace(setup, family=detected.family)
    gap = token_gap(tokened)
    skips_special = _skips_special(stream, setup)
    generations = {} if gap else generations_of(tokened, skip_special=skips_special)
    evidence = evidence_of(stream, replies, setup, generations, gap, tokened)
    rules = [r for r in RULES.values() if not (stream.local and r.name in _NOT_FOR_AN_ENGINE)]
    server = stepped = judged("server", tokened, evidence, () if stream.written_as else rules)

    family = setup.family
    whole = not gap and (tokened.tokens.missing == 0 or all(e.account for e in evidence.values()))
    if not whole and (formats or what_if != AS_IT_WAS):
        # A parsed reply can be written in any format, so it is written in the parser's own.
        parsed = any(reply.reasoning or reply.calls for reply in replies)
        choices = [*formats, setup] if parsed else [setup, *formats]
        written_in = next((each for each in choices if each.family), with_roles(FAMILIES[0]))
        family, gap = written_in.family, _infer_steps(server, stream, replies, written_in, gap)
        tokened = server.stream

    differs_at = None
    if stream.local and not gap:
        stepped = _steps_alone(stream, with_roles(family))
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
        stepped = _steps_alone(restepped(tokened, what_if), with_roles(family))

    replays = [replay_through(each, stepped, family, gap, trace) for each in candidates]
    ran = [replay for replay in replays if not replay.refusal]
    if trace is not None and ran and not any(chunk == trace for r in ran for chunk, _ in r.steps):
        chunks = sorted(chunk for chunk, _ in ran[0].steps) or [0]
        raise StreamcheckError(
            f"{stream.source}: chunk {trace} has no step: they are in {chunks[0]} to {chunks[-1]}"
        )
    for replay in ran if stepped is server else ():
        replay.likeness = likeness(server, replay)
    parting = first_parting(ran)
    return Analysis(
        server, setup, inferred_from, detected, stepped, replays, str(what_if), parting, differs_at
    )


def _infer_steps(
    server: Column, stream: Stream, replies: Sequence[Reply], setup: Setup, gap: str
) -> str:
    """Give the judged column the tokens of its own text, to replay. Return why not, if it fails."""
    if stream.local or not (tokened := from_text(stream, replies, setup)):
        return gap or FEW_LOGPROBS
    server.stream = tokened
    for index, generation in generations_of(tokened, skip_special=False).items():
        server.evidence[index].generation = generation
    return ""


def _unechoed(parts: list[Part], stream: Stream) -> list[Part]:
    """Leave out the prompt's last message, which `echo` sends ahead of the reply."""
    echoed = stream.request.echoed
    if not echoed:
        return parts
    first = next((n for n, part in enumerate(parts) if part.delta.content), None)
    if first is None:
        return parts
    delta = parts[first].delta
    rest = structs.replace(
        parts[first], delta=delta._replace(content=delta.content.removeprefix(echoed))
    )
    return [*parts[:first], rest, *parts[first + 1 :]]


def _skips_special(stream: Stream, setup: Setup) -> bool:
    """vLLM's parsers turn `skip_special_tokens` off, so that they see their markers."""
    if stream.local:
        return stream.local.skips_special_tokens
    request = stream.request
    for_calls = setup.calls and request.invites_calls
    for_reasoning = setup.reasoning and setup.family and setup.family.special
    return not (request.is_set("skip_special_tokens", False) or for_calls or for_reasoning)


def _steps_alone(stream: Stream, setup: Setup) -> Column:
    """Note the desyncs in steps for which there are no deltas."""
    generations = generations_of(stream, skip_special=_skips_special(stream, setup))
    if stream.local:
        generations = with_true_steps(stream, generations)
    silent = [Reply(index, ()) for index in stream.choices]
    return judged(
        "steps", stream, evidence_of(stream, silent, setup, generations, ""), [RULES["desync"]]
    )
