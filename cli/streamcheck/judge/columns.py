"""Runs the rules over one sender's deltas."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

from streamcheck.judge.evidence import Evidence, gather
from streamcheck.judge.findings import SEVERITIES, Column, Finding, Skipped
from streamcheck.judge.generation import Generation, rebuild, stepping_parts
from streamcheck.model.reply import Reply
from streamcheck.model.stream import Stream
from streamcheck.rules.rule import Hit, Rule, Skip
from streamcheck_parsers.setups import Setup

_MOST_TOLD = 20


def generations_of(stream: Stream, *, skip_special: bool) -> dict[int, Generation]:
    return {
        index: rebuild(parts, stream.tokens, stream.request, skip_special=skip_special)
        for index, parts in stream.choices.items()
        if stepping_parts(parts)
    }


def with_true_steps(stream: Stream, generations: Mapping[int, Generation]) -> dict[int, Generation]:
    """Put a local engine's own steps in the place of the rebuilt ones, where they differ."""
    result = dict(generations)
    for index, generation in generations.items():
        texts = [part.delta.content for part in stepping_parts(stream.choices[index])]
        offsets, shown = list(accumulate(map(len, texts))), "".join(texts)
        if (shown, offsets) != (generation.shown[: offsets[-1]], generation.offsets):
            released = list(map(min, offsets, generation.spelled))
            result[index] = replace(generation, shown=shown, offsets=offsets, released=released)
    return result


def evidence_of(
    stream: Stream,
    replies: Sequence[Reply],
    setup: Setup,
    generations: Mapping[int, Generation],
    gap: str,
    tokened: Stream | None = None,
) -> dict[int, Evidence]:
    return {
        reply.index: gather(stream, tokened or stream, reply, setup, generations[reply.index])
        if reply.index in generations
        else Evidence(stream, reply, setup, gap=gap or f"choice {reply.index} has no tokens")
        for reply in replies
    }


def judged(
    name: str, stream: Stream, evidence: dict[int, Evidence], rules: Iterable[Rule]
) -> Column:
    findings, skipped = [], []
    for rule in rules:
        for index, known in evidence.items():
            hits = []
            for verdict in rule.check(known):
                if isinstance(verdict, Skip):
                    skipped.append(Skipped(rule.name, verdict.why))
                else:
                    hits.append(verdict)
            findings += [
                Finding(
                    rule.name, hit.severity, index, hit.chunk, hit.cause, hit.message, hit.traceback
                )
                for hit in _folded(hits)
            ]
    findings.sort(key=lambda finding: (SEVERITIES.index(finding.severity), finding.chunk))
    return Column(name, stream, evidence, findings, list(dict.fromkeys(skipped)))


def _folded(hits: Sequence[Hit]) -> Iterator[Hit]:
    """A fault may be in every chunk, so only the first of each severity are told one by one."""
    for severity in SEVERITIES:
        peers = sorted((hit for hit in hits if hit.severity == severity), key=lambda hit: hit.chunk)
        told, more = peers[:_MOST_TOLD], len(peers) - _MOST_TOLD
        if more > 0:
            rest = f"(and {more:,} more, up to chunk {peers[-1].chunk})"
            told[-1] = told[-1]._replace(message=f"{told[-1].message} {rest}")
        yield from told
