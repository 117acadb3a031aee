"""Runs two parsers on the same tokens under the same schedules, and finds what changed.

Only schedules under which the two replies differ are examined. There `classifying.py` decides
whether a difference is new, fixed or merely changed. Each is then shrunk, as a sweep's fault is.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count

from msgspec import Struct
from msgspec.structs import replace

from streamcheck.diff.differences import Difference, differences, excerpts
from streamcheck.engines.parser_under_test import ParserUnderTest
from streamcheck.errors import StreamcheckError
from streamcheck.model.finding import CHANNELS, Finding
from streamcheck.model.inputs import LoadedInput, RawText
from streamcheck.model.schedule import Schedule
from streamcheck.model.stream import Position
from streamcheck.rules import lost_text, twin_mismatch
from streamcheck.rules.evidence import Evidence
from streamcheck.sources.loading import Loader
from streamcheck.sources.samples import SCENARIO_PREFIX
from streamcheck.sweeping.classifying import CHANGE_KINDS, SPACING, ChangeKey, Observation, classify
from streamcheck.sweeping.job import SweepJob, prepare_jobs
from streamcheck.sweeping.reply_shrinking import shrink_reply
from streamcheck.sweeping.runner import ReplyCannotOccur, ScheduleRunner, Symptom
from streamcheck.sweeping.schedules import complexity
from streamcheck.sweeping.search import is_plainest, run_in_batches
from streamcheck.sweeping.shrinking import shrink
from streamcheck_parsers.boundary import ParserRun, Step
from streamcheck_parsers.family_table import FamilyTable

_LEAD_IN = 12


class Change(Struct, frozen=True):
    """One change, with the simplest schedule found that shows it."""

    job: SweepJob
    key: ChangeKey
    count: int
    """How many schedules showed it."""
    unchanged_count: int
    """Under how many schedules both parsers have this fault."""
    schedule: Schedule
    steps: Sequence[Step]
    finding: Finding | None
    difference: Difference | None


class DiffResult(Struct, frozen=True):
    source: str
    position: Position
    old: str
    new: str
    changes: Sequence[Change]
    schedules_run: int
    schedules_planned: int
    retimed_count: int
    """Under how many schedules the reply is the same, but is sent in other deltas."""
    shared_faults: Sequence[Symptom]
    """The faults that both parsers have."""
    unjudged_reason: str | None
    """Why no expected reply is known, if none is. Lost text is then only a change."""


def diff_input(
    loaded: LoadedInput,
    old: ParserUnderTest,
    new: ParserUnderTest,
    families: FamilyTable,
    *,
    seed: int = 0,
    budget: float | None = None,
    progress: Callable[[int, int], None] = lambda done, planned: None,
    is_quick: bool = False,
    is_sampled: bool = False,
) -> DiffResult:
    """Compare two parsers on each choice of an input. The options are those of `sweep_input`.

    Raises StreamcheckError if the input has no tokens, or if either parser cannot be run.
    """
    deadline = float("inf") if budget is None else time.monotonic() + budget
    old_jobs, new_jobs = (prepare_jobs(loaded, each, families) for each in (old, new))
    if [job.generation.text for job in old_jobs] != [job.generation.text for job in new_jobs]:
        raise StreamcheckError(
            f"{loaded.source}: it has no tokens, and the two parsers need it written in different "
            "formats: pass --family, or record it with token IDs"
        )
    try:
        pairs = [
            RunnerPair(ScheduleRunner(old_job, old), ScheduleRunner(new_job, new))
            for old_job, new_job in zip(old_jobs, new_jobs, strict=True)
        ]
    except ReplyCannotOccur:
        if not loaded.source.startswith(SCENARIO_PREFIX):
            raise
        pairs = []  # A built-in reply that one of the servers cannot get is left out.
    is_sampled |= is_quick and not is_plainest(loaded.source)
    plans = [pair.plan(seed, is_sampled=is_sampled) for pair in pairs]
    planned, done = sum(map(len, plans)), 0
    for pair, plan in zip(pairs, plans, strict=True):
        for batch_size in run_in_batches(pair.run, plan, deadline):
            done += batch_size
            progress(done, planned)
    skipped = (each for pair in pairs if not pair.new.job.intended for each in pair.new.skipped)
    return DiffResult(
        source=loaded.source,
        position=loaded.position,
        old=old.name,
        new=new.name,
        schedules_run=done,
        schedules_planned=planned,
        retimed_count=sum(pair.retimed_count() for pair in pairs),
        shared_faults=sorted({each for pair in pairs for each in pair.shared_faults()}),
        unjudged_reason=next((str(why) for r, why in skipped if r == lost_text.RULE.name), None),
        changes=[change for pair in pairs for change in pair.shrunk_changes(deadline)],
    )


def without(ignored: Collection[str], result: DiffResult) -> DiffResult:
    """Leave out the changes of these rules. `SPACING` may be among them."""

    def name(key: ChangeKey) -> str | None:
        return key.rule or (SPACING if key.place.startswith(f"the {SPACING} ") else None)

    return replace(result, changes=[c for c in result.changes if name(c.key) not in ignored])


def with_replies_shrunk(
    results: Sequence[DiffResult],
    old: ParserUnderTest,
    new: ParserUnderTest,
    loader: Loader,
    seed: int = 0,
    progress: Callable[[int, int], None] = lambda done, planned: None,
) -> list[DiffResult]:
    """Shrink the reply of each change that only generated replies show.

    One change may show in a hundred replies, so only the simplest of them is shrunk.
    """
    simplest: dict[ChangeKey, Change] = {}
    for change in sorted((c for result in results for c in result.changes), key=size_of):
        simplest.setdefault(change.key, change)

    started = count()

    def shrunk(change: Change) -> Change:
        if simplest[change.key] is not change or not change.job.intended:
            return change
        progress(next(started), sum(bool(each.job.intended) for each in simplest.values()))
        found: dict[str, Change] = {}

        def still_changed(loaded: RawText) -> bool:
            changes = diff_input(loaded, old, new, loader.families, seed=seed).changes
            for each in changes:
                if each.key == change.key and _demands(each) <= _demands(change):
                    found[loaded.source] = replace(each, count=change.count)
            return loaded.source in found

        loaded = loader.load(change.job.source)
        assert isinstance(loaded, RawText)
        return found.get(shrink_reply(loaded, loader.families, still_changed).source, change)

    return [replace(each, changes=list(map(shrunk, each.changes))) for each in results]


def size_of(change: Change) -> tuple[int, ...]:
    """Return the key by which the smallest and most ordinary example sorts first."""
    return *_demands(change), bool(change.job.intended), len(change.job.generation.token_ids)


def _demands(change: Change) -> tuple[bool, ...]:
    """Say whether it needs a malformed reply, a token limit, a hold-back and a shared step."""
    schedule, intended = change.schedule, change.job.intended
    is_malformed = bool(intended and intended.defect)
    has_shared_step = max(schedule.sizes or (), default=1) > 1
    return is_malformed, bool(schedule.max_tokens), bool(schedule.hold_back), has_shared_step


class RunnerPair:
    """The old and the new parser on one choice."""

    def __init__(self, old: ScheduleRunner, new: ScheduleRunner) -> None:
        self.old, self.new = old, new
        self.changes: dict[Schedule, Mapping[ChangeKey, Observation]] = {}
        self._changes_by_replies: dict[Hashable, Mapping[ChangeKey, Observation]] = {}

    def plan(self, seed: int, *, is_sampled: bool = False) -> list[Schedule]:
        """Return the schedules that both parsers' engines can produce."""
        possible, space = set(self.old.plan(seed, is_sampled=is_sampled)), self.new.space
        plan = [each for each in self.new.plan(seed, is_sampled=is_sampled) if each in possible]
        # A parser may flush at the finish only if the last step has given it something to send.
        limits = [each.max_tokens for each in plan if each.max_tokens]
        if space.with_ends([]) in plan:
            plan += [space.with_ends([], 0, limit) for limit in limits]
        return list(dict.fromkeys(plan))

    def run(self, schedules: Sequence[Schedule]) -> None:
        self.old.run(schedules)
        self.new.run(schedules)
        for schedule in schedules:
            replies = self.old.replies[schedule], self.new.replies[schedule]
            if replies not in self._changes_by_replies:
                is_same = replies[0] == replies[1]
                self._changes_by_replies[replies] = {} if is_same else self._examine(schedule)
            self.changes[schedule] = self._changes_by_replies[replies]

    def retimed_count(self) -> int:
        return sum(
            not changes and _timing(self.old.runs[each]) != _timing(self.new.runs[each])
            for each, changes in self.changes.items()
        )

    def shared_faults(self) -> Counter[Symptom]:
        """Count the schedules under which both parsers have each symptom."""
        both = (self.old.results[each] & self.new.results[each] for each in self.changes)
        return Counter(symptom for symptoms in both for symptom in symptoms)

    def shrunk_changes(self, deadline: float) -> list[Change]:
        schedules_by_key: dict[ChangeKey, list[Schedule]] = defaultdict(list)
        for schedule, changes in self.changes.items():
            for key in changes:
                schedules_by_key[key].append(schedule)
        shared, found = self.shared_faults(), []
        for key, schedules in schedules_by_key.items():
            still_changed = partial(self._with_change, key, deadline)
            simplest = shrink(min(schedules, key=complexity), self.new.space, still_changed)
            steps = self.new.examine(simplest).steps
            assert steps
            finding, difference = self.changes[simplest][key]
            change = Change(
                job=self.new.job,
                key=key,
                count=len(schedules),
                unchanged_count=shared[Symptom(key.rule or "", key.place)],
                schedule=simplest,
                steps=steps.items,
                finding=finding,
                difference=difference,
            )
            found.append(change)
        found += self._changes_without_streaming()
        # Compiling a grammar is slow, so a generated reply is put to it only if it shows a change.
        if found or not self.new.job.intended:
            found += self._grammar_change()
        if found and self.new.job.intended and not self._either_grammar_allows_reply:
            return []
        return sorted(found, key=lambda each: CHANGE_KINDS.index(each.key.kind))

    def _with_change(
        self, key: ChangeKey, deadline: float, schedules: list[Schedule]
    ) -> list[Schedule]:
        if time.monotonic() < deadline:
            self.run(schedules)
        return [each for each in schedules if key in self.changes.get(each, ())]

    def _changes_without_streaming(self) -> Iterator[Change]:
        """A change that the stream shows too, at one token a step, is not given again."""
        before, after, schedule = self.old.twin, self.new.twin, self.new.space.token_by_token
        if not (before and after and after.steps):
            return
        found = differences(before.output, after.output)
        streamed = differences(self.old.token_by_token.output, self.new.token_by_token.output)
        if found and found != streamed:
            old, new = (_errors_without_streaming(each) for each in (self.old, self.new))
            for key, seen in classify(old, new, found).items():
                own_key = key._replace(is_streamed=False)
                yield Change(self.new.job, own_key, 1, 0, schedule, after.steps.items, *seen)

    @property
    def _either_grammar_allows_reply(self) -> bool:
        return self.old.grammar_allows_reply or self.new.grammar_allows_reply

    def _grammar_change(self) -> Iterator[Change]:
        """A parser also decides which replies its engine lets a model write."""
        if self.old.grammar_allows_reply != self.new.grammar_allows_reply:
            old, new = (
                "allows this reply" if each.grammar_allows_reply else "forbids this reply"
                for each in (self.old, self.new)
            )
            steps, schedule = self.new.token_by_token.steps, self.new.space.token_by_token
            assert steps
            key = ChangeKey("changed", None, "the grammar")
            difference = Difference("grammar", old, new)
            yield Change(self.new.job, key, 1, 0, schedule, steps.items, None, difference)

    def _examine(self, schedule: Schedule) -> dict[ChangeKey, Observation]:
        before, after = self.old.examine(schedule), self.new.examine(schedule)
        old, new = self.old.parser_errors(before), self.new.parser_errors(after)
        changes = classify(old, new, differences(before.output, after.output))
        for key, (finding, difference) in changes.items():
            if finding and finding.span and difference and difference.part in CHANNELS:
                quoted = _around(finding.span[0], difference, before, after)
                changes[key] = Observation(finding, quoted)
        return changes


def _errors_without_streaming(runner: ScheduleRunner) -> dict[Symptom, Finding]:
    """Return the errors of the whole reply, with those that it shares with the stream."""
    assert runner.twin
    if not differences(runner.twin.output, runner.token_by_token.output):
        return runner.parser_errors(runner.token_by_token)
    # A mismatch comes and goes with the stream's own faults, so it says nothing about this path.
    return {s: f for s, f in runner.twin_errors.items() if s.rule != twin_mismatch.RULE.name}


def _around(offset: int, difference: Difference, old: Evidence, new: Evidence) -> Difference:
    """Quote the channel at this offset of the generated text, as it may differ earlier too."""
    assert new.steps
    lead_in = new.steps.generation.text[max(offset - _LEAD_IN, 0) : offset]
    texts = [getattr(each.output, difference.part) for each in (old, new)]
    if len(lead_in) < _LEAD_IN or not all(text.count(lead_in) == 1 for text in texts):
        return difference
    one, other = excerpts(*(f"…{text[text.index(lead_in) :]}" for text in texts))
    return difference if one == other else difference._replace(one=one, other=other)


def _timing(run: ParserRun) -> list[object]:
    """Return a run's deltas without the calls' IDs, which are random."""
    return [
        (reasoning, content, [(call.name, call.arguments) for call in calls])
        for reasoning, content, calls in run.deltas
    ]
