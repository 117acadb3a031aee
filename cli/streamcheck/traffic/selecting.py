"""Chooses streams by their model, server, rule, time or conversation, and groups them by those."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from datetime import datetime, time, timedelta
from enum import StrEnum
from urllib.parse import urlsplit

from msgspec import Struct

from streamcheck.errors import StreamcheckError
from streamcheck.model.wording import shorten
from streamcheck.traffic.conversations import order_in_time
from streamcheck.traffic.verdict import Verdict

UNKNOWN = "unknown"
_AGE = re.compile(r"(\d{1,5}(?:\.\d+)?) ?([smhd])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_MOST_NAMES_LISTED = 5


class GroupBy(StrEnum):
    MODEL = "model"
    SERVER = "server"
    RULE = "rule"
    TIME = "time"
    CONVERSATION = "conversation"


class Selection(Struct, frozen=True):
    """A stream must meet every condition that is given, and any one of a condition's values."""

    models: Sequence[str] = ()
    servers: Sequence[str] = ()
    rules: Collection[str] = ()
    since: datetime | None = None
    until: datetime | None = None
    conversations: Sequence[str] = ()
    """A part of the name of one of its streams."""

    def select(self, verdicts: Sequence[Verdict]) -> list[Verdict]:
        """A name that no stream has is an error, so that a typing mistake cannot pass a CI run."""
        models = _named(self.models, map(model_of, verdicts), "--model")
        servers = _named(self.servers, map(server_of, verdicts), "--server")
        names = _named(self.conversations, (each.name for each in verdicts), "--conversation")
        conversations = {conversation_of(each) for each in verdicts if each.name in names}
        return [
            each
            for each in verdicts
            if (not models or model_of(each) in models)
            and (not servers or server_of(each) in servers)
            and (not conversations or conversation_of(each) in conversations)
            and (not self.rules or any(finding.rule in self.rules for finding in each.findings))
            and self._is_in_period(each.exchange.time)
        ]

    def _is_in_period(self, when: datetime | None) -> bool:
        if when is None:
            return not (self.since or self.until)
        return (not self.since or self.since <= when) and (not self.until or when < self.until)


def _named(wanted: Sequence[str], present: Iterable[str], flag: str) -> set[str]:
    """A whole name selects only itself. Anything else selects the names that contain it."""
    names, found = list(dict.fromkeys(present)) if wanted else [], set()
    for text in wanted:
        matching = [text] if text in names else [n for n in names if text.lower() in n.lower()]
        if names and not matching:
            listed = ", ".join(map(shorten, names[:_MOST_NAMES_LISTED]))
            more = ", …" if len(names) > _MOST_NAMES_LISTED else ""
            raise StreamcheckError(f"{flag} {text} matches no stream: choose from {listed}{more}")
        found.update(matching)
    return found


def model_of(verdict: Verdict) -> str:
    return verdict.exchange.model or UNKNOWN


def server_of(verdict: Verdict) -> str:
    """Return, for example, "vLLM 0.35.0 at localhost:8000"."""
    address = None
    with suppress(ValueError):
        address = urlsplit(verdict.exchange.url or "").netloc.rpartition("@")[2]
    return " at ".join(filter(None, (verdict.exchange.server, address))) or UNKNOWN


def conversation_of(verdict: Verdict) -> str:
    return verdict.place.first if verdict.place else verdict.name


def parse_time(text: str, flag: str) -> datetime:
    """Read a date, a date and time, a time today, or an age such as 2h. The zone is optional."""
    text, now = text.strip(), datetime.now().astimezone()
    if age := _AGE.fullmatch(text):
        return now - timedelta(seconds=float(age[1]) * _SECONDS[age[2]])
    with suppress(ValueError, OverflowError):
        if re.match(r"\d\d?:", text):
            return datetime.combine(
                now, time.fromisoformat(re.sub(r"^\d:", r"0\g<0>", text))
            ).astimezone()
        return datetime.fromisoformat(text).astimezone()
    raise StreamcheckError(
        f"{flag} {text} is not a time: write it as 2026-12-25, '2026-12-25 14:30', 14:30 or 2h"
    )


def grouped(verdicts: Sequence[Verdict], by: GroupBy) -> dict[str, list[Verdict]]:
    """Periods and conversations come in order of time, and other groups with the largest first.

    By rule, a stream is in the group of each rule that it has a finding of.
    """
    period_of = _period_namer(verdicts)
    keys: dict[GroupBy, Callable[[Verdict], Iterable[str]]] = {
        GroupBy.MODEL: lambda each: [model_of(each)],
        GroupBy.SERVER: lambda each: [server_of(each)],
        GroupBy.RULE: lambda each: dict.fromkeys(f.rule for f in each.findings) or ["no finding"],
        GroupBy.TIME: lambda each: [period_of(each)],
        GroupBy.CONVERSATION: lambda each: [conversation_of(each)],
    }
    is_in_time = by in (GroupBy.TIME, GroupBy.CONVERSATION)
    groups = defaultdict(list)
    for verdict in sorted(verdicts, key=order_in_time) if is_in_time else verdicts:
        for key in keys[by](verdict):
            groups[key].append(verdict)
    return dict(groups if is_in_time else sorted(groups.items(), key=lambda g: -len(g[1])))


def _period_namer(verdicts: Sequence[Verdict]) -> Callable[[Verdict], str]:
    """Use days, hours or minutes: the shortest of which there are at most a few dozen."""
    times = [each.exchange.time for each in verdicts if each.exchange.time]
    span = max(times) - min(times) if times else timedelta()
    pattern = "%Y-%m-%d"
    if span <= timedelta(hours=36):
        pattern += " %H:%M" if span <= timedelta(minutes=30) else " %H:00"
    return lambda each: (
        each.exchange.time.astimezone().strftime(pattern) if each.exchange.time else UNKNOWN
    )
