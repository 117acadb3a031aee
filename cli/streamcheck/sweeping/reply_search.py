"""Turns what went wrong with a generated reply into faults, each with its simplest reply."""

import time
from collections.abc import Hashable
from functools import partial
from typing import get_args

from msgspec.structs import replace

from streamcheck.engines.parser_under_test import ParserUnderTest
from streamcheck.model.inputs import RawText
from streamcheck.model.message import Message
from streamcheck.model.schedule import Schedule
from streamcheck.sweeping.damage import measure_damage
from streamcheck.sweeping.faults import Fault, Trigger, group_symptoms, in_order, make_fault
from streamcheck.sweeping.job import prepare_jobs
from streamcheck.sweeping.reply_shrinking import load_alike, shrink_reply
from streamcheck.sweeping.runner import ReplyCannotOccur, ScheduleRunner, Symptom
from streamcheck_parsers.family_table import FamilyTable

_Key = tuple[Symptom, Trigger]


class ReplySearch:
    """Keeps what one parser made of each reply that was tried, since many shrink to the same."""

    def __init__(self, parser: ParserUnderTest, families: FamilyTable, seed: int) -> None:
        self._parser, self._families, self._seed = parser, families, seed
        self._runners: dict[str, ScheduleRunner] = {}
        self._faults: dict[tuple[str, _Key], Fault] = {}

    def faults(self, loaded: RawText, runner: ScheduleRunner, deadline: float) -> list[Fault]:
        """`runner` has run its plan on this reply. After the deadline, nothing is shrunk."""
        faults = []
        groups = _least_demanding(group_symptoms(runner))
        if loaded.intended and loaded.intended.defect:  # One fault on each path says enough.
            firsts = {key[1]: key for key in reversed(groups)}.values()
            groups = {key: groups[key] for key in firsts}
        for key, schedules in groups.items():
            if self._fails_without_defect(loaded, key[1]):
                continue
            wording = _wording(runner, key, schedules[0])
            still_fails = partial(self._shows, key, wording, deadline)
            simplest = shrink_reply(loaded, self._families, still_fails)
            shrunk = self._runner(simplest, key[1])
            found = self._groups(shrunk, key[1]).get(key)
            if not (found and shrunk.grammar_allows_reply):
                shrunk, found = runner, schedules
            if (known := (shrunk.job.source, key)) not in self._faults:
                self._faults[known] = make_fault(shrunk, *key, found, deadline)
            damage = measure_damage(runner, *key, schedules)
            faults.append(replace(self._faults[known], count=len(schedules), damage=damage))
        return in_order(faults)

    def _fails_without_defect(self, loaded: RawText, trigger: Trigger) -> bool:
        """If the well-formed reply fails too, the defect is not the cause."""
        reply = loaded.intended
        if not (reply and reply.defect):
            return False
        if not (whole := load_alike(loaded, replace(reply, defect=None), self._families)):
            return False
        try:
            groups = self._groups(self._runner(whole, trigger), trigger)
        except ReplyCannotOccur:
            return False
        return any(each in (trigger, "always") for _, each in groups)

    def _shows(self, key: _Key, wording: Hashable, deadline: float, loaded: RawText) -> bool:
        if time.monotonic() >= deadline:
            return False
        try:
            runner = self._runner(loaded, key[1])
        except ReplyCannotOccur:
            return False
        schedules = self._groups(runner, key[1]).get(key, ())
        return any(_wording(runner, key, each) == wording for each in schedules)

    def _runner(self, loaded: RawText, trigger: Trigger) -> ScheduleRunner:
        """Return the reply's runner, once it has run the schedules that this trigger may need."""
        if loaded.source not in self._runners:
            [job] = prepare_jobs(loaded, self._parser, self._families)
            self._runners[loaded.source] = ScheduleRunner(job, self._parser)
        runner = self._runners[loaded.source]
        runner.run(self._plan(runner, trigger))
        return runner

    def _plan(self, runner: ScheduleRunner, trigger: Trigger) -> list[Schedule]:
        needs_no_schedule = trigger in ("always", "non-streaming")
        return [runner.space.token_by_token] if needs_no_schedule else runner.plan(self._seed)

    def _groups(self, runner: ScheduleRunner, trigger: Trigger) -> dict[_Key, list[Schedule]]:
        """Return the faults that the trigger's plan shows, with their schedules.

        What else the runner has run depends on which inputs this job had before, so it is left out.
        """
        plan = self._plan(runner, trigger)
        groups = group_symptoms(runner, with_twin=trigger == "non-streaming")
        planned = {key: [s for s in plan if s in showing] for key, showing in groups.items()}
        return {key: schedules for key, schedules in planned.items() if schedules}


def _least_demanding(groups: dict[_Key, list[Schedule]]) -> dict[_Key, list[Schedule]]:
    """Keep the faults of the first trigger that has any, and those of the non-streaming path.

    A reply has one difficulty, so its faults under harder schedules are nearly always the same one.
    """
    triggers = {trigger for _, trigger in groups}
    first = next((each for each in get_args(Trigger) if each in triggers), None)
    return {key: each for key, each in groups.items() if key[1] in (first, "non-streaming")}


def _wording(runner: ScheduleRunner, key: _Key, schedule: Schedule) -> Hashable:
    """Return a finding's message without its quotations.

    One symptom, such as wrong arguments, has many causes. Holding on to the wording keeps a reply
    from shrinking to one that fails for another reason. Where the steps matter, the wording of one
    cause changes with where they happen to end, so it is not held on to.
    """
    symptom, trigger = key
    if trigger not in ("always", "non-streaming"):
        return None
    is_twin = trigger == "non-streaming"
    finding = runner.twin_errors[symptom] if is_twin else runner.finding(schedule, symptom)
    return _own_words(finding.description)


def _own_words(text: Message) -> Hashable:
    inner = (_own_words(value) for _, value in text.quoted if isinstance(value, Message))
    return text.template, *inner
