"""Picks the reply for a request: one that was recorded for that request, or else the next in order.

A request seldom comes back exactly. The date in a system prompt changes, tools return other
results, and clients make up call IDs. So a request is looked up by several keys, from the strictest
to the loosest. Of the replies that fit, the earliest of the least played is taken. So a retry gets
what the recorded retry got, and when all have been played they start again.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from streamcheck.model.request import Request
from streamcheck.serving.playback import Playback
from streamcheck.wire.payloads import text_of
from streamcheck.wire.requests import dicts_in


class Chosen(NamedTuple):
    playback: Playback
    how: str
    """What it was chosen by, in words."""


class Chooser:
    """It may be used from several threads."""

    def __init__(self, playbacks: Sequence[Playback]) -> None:
        self._playbacks = playbacks
        self._play_counts: Counter[int] = Counter()
        self._lock = threading.Lock()
        self._by_key: dict[tuple[str, int], list[int]] = defaultdict(list)
        for position, playback in enumerate(playbacks):
            for key in _keys(playback.request):
                self._by_key[key].append(position)

    def choose(self, request: Request, dialect: str) -> Chosen:
        key = next((key for key in _keys(request) if key in self._by_key), None)
        fitting = self._by_key[key] if key else range(len(self._playbacks))
        in_dialect = [n for n in fitting if self._playbacks[n].dialect in (dialect, None)]
        with self._lock:
            position = min(in_dialect or fitting, key=self._play_counts.__getitem__)
            self._play_counts[position] += 1
        return Chosen(self._playbacks[position], key[0] if key else "next in order")


def _keys(request: Request) -> Iterator[tuple[str, int]]:
    """Yield each key's name and its hash, as an agent's requests can be megabytes long."""
    messages, prompt = dicts_in(request.body.get("messages")), request.body.get("prompt")
    if not (messages or prompt):
        return
    said = [(each.get("role"), text_of(each.get("content")).strip()) for each in messages]
    # An assistant's message is not counted, as some clients split it into one for each call.
    questions = [
        text if role == "user" else None for role, text in said if role in ("user", "tool")
    ]
    keys = {"same request": request.body, "same messages": (prompt, said)}
    if any(questions):
        keys["same turn"] = (None, questions)
    for name, value in keys.items():
        yield name, hash(msgspec.json.encode(value, order="sorted"))
