"""Runs one choice's tokens through one parser under any schedules, and names what goes wrong."""

from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeVar

from streamcheck.engines.builtin import reference
from streamcheck.errors import StreamcheckError
from streamcheck.judge.analysis import Analysis
from streamcheck.judge.columns import generations_of
from streamcheck.judge.evidence import Evidence
from streamcheck.judge.replaying import (
    PARSER_RULES,
    Candidate,
    Stuck,
    context_of,
    evidence_of_runs,
    with_tools,
)
from streamcheck.judge.truth import Role
from streamcheck.judge.whatif import WhatIf, restepped
from streamcheck.model.reply import CHANNELS
from streamcheck.model.stream import Chunk, Stream
from streamcheck.rules.rule import Hit
from streamcheck.sweeping.schedules import Schedule, Space
from streamcheck_parsers.boundary import Run, Step, Unreplayable

_MISMATCH = "schedule-mismatch"
_Result = TypeVar("_Result")


class Kind(NamedTuple):
    """What goes wrong and where, in words that do not depend on the schedule."""

    rule: str
    place: str


class Bench:
    def __init__(self, analysis: Analysis, choice: int, candidate: Candidate) -> None:
        whole = analysis.server.stream
        chunks = [
            Chunk(p.chunk, (p,), model=whole.model, prompt_ids=whole.prompt_ids)
            for p in whole.choices[choice]
        ]
        request = whole.request.replacing(include_stop_str_in_output=False, n=1)
        alone = replace(whole, chunks=chunks, request=request, local=None)
        # A reply that never finished is taken as cut by the limit.
        count = sum(len(part.token_ids or ()) for part in whole.choices[choice])
        finished = analysis.server.evidence[choice].reply.finished
        self.stream = restepped(alone, WhatIf(1, (), max_tokens=None if finished else count))
        self.source, self.choice, self.candidate = whole.source, choice, candidate
        self.had_stops = bool(whole.request.stops)
        self.family = candidate.family or analysis.setup.family or candidate.home.family
        body = with_tools(self.stream.request, analysis.server, self.family)
        self.context = replace(context_of(self.stream, self.family), request=body)
        self._skips_special = self._guarded(
            lambda: candidate.parser.skips_special_tokens(self.context), []
        )
        generation = generations_of(self.stream, skip_special=self._skips_special)[choice]
        self.ids = tuple(token.id for token in generation.tokens)
        self._text = "".join(step.text for step in generation.steps)
        self._lengths = [0, *accumulate(len(step.text) for step in generation.steps)]
        self._finish = generation.steps[-1].finish_reason
        self._filler = next((char for char in "#@~^|§¤" if char not in self._text), "\ue000")
        markers = [n for n, token in enumerate(generation.tokens) if token.added]
        self.space = Space(len(self.ids), markers)
        self.results: dict[Schedule, frozenset[Kind]] = {}
        self.parser_seconds = 0.0
        self._verdicts: dict[Hashable, frozenset[Kind]] = {}
        self._plain: Evidence | None = None
        self._excused: set[Kind] = set()
        plain = self.examine(self.space.plain)
        # Its set-up is inferred once, so that all runs are judged alike.
        if candidate.roles is None:
            self.candidate = replace(
                candidate, roles=(bool(plain.setup.reasoning), bool(plain.setup.calls))
            )
        # What the reference parser is faulted for too is the model's doing.
        self.ours = reference(plain.setup)
        self._excused = set(self.hits(self.examine(self.space.plain, self.ours)))
        self._plain = plain

    @property
    def plain(self) -> Evidence:
        assert self._plain
        return self._plain

    def stop_for(self, hold_back: int) -> str:
        """Return a stop string that never matches, and holds this much back."""
        return self._filler * (hold_back + 1) if hold_back else ""

    def settings(self, schedule: Schedule) -> dict[str, object]:
        """Return the request fields that a server would have had. A parser may read them."""
        stop = {"stop": [self.stop_for(schedule.hold_back)]} if schedule.hold_back else {}
        return {**stop, **({"max_tokens": schedule.ends[-1]} if schedule.cut else {})}

    def steps(self, schedule: Schedule) -> list[Step]:
        """These are the steps that `rebuild` gives, without decoding the tokens each time."""
        ends, hold_back, cut = schedule
        offsets = [0, *(max(self._lengths[end] - hold_back, 0) for end in ends)]
        offsets[-1] = self._lengths[ends[-1]]
        steps = [
            Step(self.ids[start:end], self._text[offsets[n] : offsets[n + 1]])
            for n, (start, end) in enumerate(pairwise((0, *ends)))
        ]
        steps[-1] = steps[-1]._replace(finish_reason="length" if cut else self._finish)
        return steps

    def what_if(self, schedule: Schedule) -> WhatIf:
        limit = schedule.ends[-1] if schedule.cut else None
        return WhatIf(
            stops=[self.stop_for(schedule.hold_back)], sizes=schedule.sizes, max_tokens=limit
        )

    def run(self, schedules: Iterable[Schedule]) -> None:
        """Add to `results`. Most schedules end in the same reply, which is judged only once."""
        new = [schedule for schedule in dict.fromkeys(schedules) if schedule not in self.results]
        for schedule, run in zip(new, self._runs(new, self.candidate), strict=True):
            self.parser_seconds += run.seconds
            key = schedule.ends[-1], _outcome(run)
            if key not in self._verdicts:
                self._verdicts[key] = frozenset(
                    self.hits(self._evidence(schedule, run, self.candidate))
                )
            self.results[schedule] = self._verdicts[key]

    def examine(self, schedule: Schedule, candidate: Candidate | None = None) -> Evidence:
        [run] = self._runs([schedule], candidate or self.candidate)
        return self._evidence(schedule, run, candidate or self.candidate)

    def hits(self, evidence: Evidence) -> dict[Kind, Hit]:
        hits: dict[Kind, Hit] = {}
        for rule in PARSER_RULES:
            for hit in rule.check(evidence):
                if isinstance(hit, Hit) and hit.severity == "error":
                    hits.setdefault(Kind(rule.name, _place(rule.name, hit, evidence)), hit)
        hits = {kind: hit for kind, hit in hits.items() if kind not in self._excused}
        explained = any(kind.rule != _MISMATCH for kind in hits) or self.results.get(
            self.space.plain
        )
        return {kind: hit for kind, hit in hits.items() if kind.rule != _MISMATCH or not explained}

    def _runs(self, schedules: Sequence[Schedule], candidate: Candidate) -> list[Run]:
        """A batch shares one request, so there is a batch for each hold-back and each cut."""
        batches: dict[str, list[Schedule]] = {}
        for schedule in schedules:
            batches.setdefault(repr(self.settings(schedule)), []).append(schedule)
        runs: dict[Schedule, Run] = {}
        for batch in batches.values():
            request = {**self.context.request, **self.settings(batch[0])}
            context, steps = replace(self.context, request=request), list(map(self.steps, batch))
            ran = self._guarded(partial(candidate.parser.run, context, steps), batch)
            runs.update(zip(batch, ran, strict=True))
        return [runs[schedule] for schedule in schedules]

    def _guarded(self, call: Callable[[], _Result], schedules: Sequence[Schedule]) -> _Result:
        try:
            return call()
        except Unreplayable as error:
            under = ""
            if isinstance(error, Stuck) and error.schedule >= 0:
                under = f" (what if: {self.what_if(schedules[error.schedule])})"
            raise StreamcheckError(
                f"{self.source}: cannot sweep {self.candidate.name}: {error}{under}"
            ) from error

    def _evidence(self, schedule: Schedule, run: Run, candidate: Candidate) -> Evidence:
        stream: Stream = restepped(self.stream, self.what_if(schedule))
        generations = generations_of(stream, skip_special=self._skips_special)
        generation = generations[self.choice]
        steps = {self.choice: dict(zip(generation.chunks, generation.steps, strict=True))}
        evidence = evidence_of_runs(candidate, stream, self.family, generations, steps, [run])[
            self.choice
        ]
        if self._plain and not schedule.cut:
            evidence.token_by_token = self._plain.reply
        return evidence


def _outcome(run: Run) -> Hashable:
    calls: dict[int | None, list[str]] = {}
    for delta in run.deltas:
        for call in delta.tool_calls:
            parts = calls.setdefault(call.index, [])
            parts += (f"\0{call.name}\0", call.arguments) if call.name else (call.arguments,)
    reasoning, content = ("".join([getattr(delta, c) for delta in run.deltas]) for c in CHANNELS)
    crash = run.crash and (run.crash.summary, run.crash.step)
    return reasoning, content, *map("".join, calls.values()), run.finish_reason, crash


def _place(rule: str, hit: Hit, evidence: Evidence) -> str:
    if evidence.crash and rule == "parser-crash":
        return evidence.crash.summary.partition(":")[0].partition(" ")[0]
    if hit.place:
        return hit.place
    account = evidence.account
    if hit.at is None or not account or not account.truth.spans:
        return {"finish-reason": "the finish", _MISMATCH: "the reply"}.get(rule, "a call")
    spans = account.truth.spans
    span = spans[max(bisect_right(spans, hit.at, key=lambda span: span.start) - 1, 0)]
    if span.role is Role.CALL:
        return "a call"
    if not span.channel:
        return account.text(span) if span.role is Role.MARKER else "the end"
    after_call = any(call.end <= span.start for call in account.truth.calls)
    return f"the {span.channel}" + (" after a call" if after_call else "")
