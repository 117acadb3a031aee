"""The schedules that a sweep tries for one reply, and which of two schedules is the simpler.

Under a stream interval the first token is a step of its own. In the other schedules it need not be,
since a busy API server merges all the outputs that it has not yet read.
"""

import random
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from operator import sub

from msgspec.structs import replace

from streamcheck.model.generation import Generation
from streamcheck.model.schedule import Schedule
from streamcheck.steps.step_model import StepModel

MAX_HOLD_BACK = 48
INTERVALS = (*range(1, 17), None)
"""None stands for an interval longer than the reply."""
_FEW_INTERVALS = (2, 3, 5, None)
_FEW_HOLD_BACKS = (1, 2, 3, 5, 8, 13, 21, 34)
_FEW_RANDOM_SCHEDULES = 20
_USUAL_HOLD_BACK = 3
_RANDOM_SCHEDULES = 100
_LARGEST_RANDOM_STEP = 8
_LONG_REPLY = 160
_TOKENS_AROUND_MARKER = 20
_MARKERS_AT_EACH_END = 6


def complexity(schedule: Schedule) -> tuple[int, ...]:
    """Return the key by which a simpler schedule sorts first.

    A token limit matters most, since it changes the reply itself. Then comes how many tokens share
    a step, then the hold-back. The remaining entries only make the order total, so that shrinking
    always ends at the same schedule.
    """
    sizes = schedule.sizes or ()
    token_count = sum(sizes)
    merged_tokens = token_count - len(sizes)
    return bool(schedule.max_tokens), merged_tokens, schedule.hold_back, token_count, *sizes


def request_fields(schedule: Schedule) -> dict[str, object]:
    """Return the fields that a request needs to get this hold-back and token limit."""
    fields = {"stop": list(schedule.stop or ()), "max_tokens": schedule.max_tokens}
    return {name: value for name, value in fields.items() if value}


class ScheduleSpace:
    """Builds the schedules for one generation.

    A boundary is a token count at which a step may end. In a short reply that is every count. In a
    long one it is only those near a marker or an end, since parsers do nothing new in between.
    """

    def __init__(self, generation: Generation, model: StepModel, *, is_exact: bool = False) -> None:
        """With `is_exact`, every count is a boundary however long the reply is."""
        self._generation, self._model = generation, model
        self.token_count = length = len(generation.token_ids)
        self._allowed = set(range(1, length + 1))
        if length > _LONG_REPLY and not is_exact:
            markers = [n for n, i in enumerate(generation.token_ids) if generation.table[i].added]
            centres = {0, length, *markers[:_MARKERS_AT_EACH_END], *markers[-_MARKERS_AT_EACH_END:]}
            offsets = range(-_TOKENS_AROUND_MARKER, _TOKENS_AROUND_MARKER + 1)
            self._allowed = {at + n for at in centres for n in offsets if 0 < at + n <= length}
        self.boundaries = sorted(self._allowed)
        # A stop string of a character that is not in the text holds back, but never matches.
        self._unused = next((char for char in "#@~^|§¤" if char not in generation.text), "\ue000")
        self.token_by_token = self._schedule(self.boundaries, 0, None)

    def with_ends(
        self, ends: Iterable[int], hold_back: int = 0, max_tokens: int | None = None
    ) -> Schedule:
        """Return the schedule whose steps end at these token counts, if they are boundaries."""
        last = max_tokens or self.token_count
        kept = sorted(self._allowed.intersection(ends))
        return self._schedule([*kept[: bisect_left(kept, last)], last], hold_back, max_tokens)

    def with_interval(self, interval: int | None) -> Schedule:
        interval = interval or self.token_count
        return self.with_ends(n for n in self.boundaries if (n - 1) % interval == 0)

    def with_hold_back(self, schedule: Schedule, hold_back: int) -> Schedule:
        return replace(schedule, stop=self._stop_strings(hold_back))

    def server_setting(self, interval: int, hold_back: int, max_tokens: int | None) -> Schedule:
        """Return what a real server does with these settings, also far from any marker."""
        return Schedule(
            interval=interval, stop=self._stop_strings(hold_back), max_tokens=max_tokens
        )

    def stop_string_that_merges(self, schedule: Schedule) -> Schedule | None:
        """Return a stop string that makes SGLang merge the tokens of this schedule's shared step.

        It delays each step whose text so far is the start of the stop string, which never matches.
        """
        offsets = [0, *self._generation.decoded.ends]
        for start, end in pairwise([0, *accumulate(schedule.sizes or ())]):
            if text := self._generation.text[offsets[start] : offsets[end - 1]]:
                return Schedule(interval=1, stop=(text + self._unused,))
        return None

    def plan(self, seed: int, *, is_sampled: bool = False) -> list[Schedule]:
        """Return the schedules to run, the most useful first, as a budget may end the sweep.

        A sampled plan has only some of the hold-backs and random schedules, which are most of the
        cost. A fault under a hold-back usually shows under its neighbours too.
        """
        return list(dict.fromkeys([self.token_by_token, *self._varied(seed, is_sampled)]))

    def short_plan(self, seed: int) -> list[Schedule]:
        """Return a few varied schedules, for a generated reply. There are many of those."""
        chance = random.Random(seed)
        plan = [self.token_by_token]
        if self._model.serve_command:
            plan += [self.with_interval(interval) for interval in _FEW_INTERVALS]
            plan += [self.with_ends([]), self._random_schedule(chance)]
        if self._model.holds_text_back:
            plan += [self.with_hold_back(each, _USUAL_HOLD_BACK) for each in plan[:2]]
        return list(dict.fromkeys(plan))

    def _random_schedule(self, chance: random.Random) -> Schedule:
        ends, index = [], 0
        while index < len(self.boundaries):
            ends.append(self.boundaries[index])
            index += chance.randint(1, _LARGEST_RANDOM_STEP)
        return self.with_ends(ends)

    def _varied(self, seed: int, is_sampled: bool) -> Iterator[Schedule]:
        truncations = (self.with_ends(self.boundaries, 0, end) for end in self.boundaries[:-1])
        if not (self._model.serve_command or self._model.delays_steps):  # A step has one token.
            yield from truncations
            return
        wanted = _FEW_HOLD_BACKS if is_sampled else range(1, MAX_HOLD_BACK + 1)
        hold_backs = wanted if self._model.holds_text_back else ()
        first, *others = regular = [self.with_interval(interval) for interval in INTERVALS]
        if is_sampled:
            others = [self.with_interval(interval) for interval in _FEW_INTERVALS]
        yield from regular
        yield from (self.with_hold_back(first, hold_back) for hold_back in hold_backs)
        for end in self.boundaries:
            yield from (self.with_ends([1, end]), self.with_ends([end]))
        yield from (self.with_ends(self.boundaries[n:]) for n in range(1, _LARGEST_RANDOM_STEP))
        yield from truncations
        chance = random.Random(seed)
        random_count = _FEW_RANDOM_SCHEDULES if is_sampled else _RANDOM_SCHEDULES
        yield from (self._random_schedule(chance) for _ in range(random_count))
        yield from (self.with_hold_back(each, n) for n in hold_backs for each in others)

    def _schedule(self, ends: Sequence[int], hold_back: int, max_tokens: int | None) -> Schedule:
        sizes = tuple(map(sub, ends, [0, *ends]))
        return Schedule(sizes=sizes, stop=self._stop_strings(hold_back), max_tokens=max_tokens)

    def _stop_strings(self, hold_back: int) -> tuple[str, ...]:
        return (self._unused * (hold_back + 1),) if hold_back else ()
