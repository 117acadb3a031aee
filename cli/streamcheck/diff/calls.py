"""Pairs the tool calls that were sent with those that were generated."""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from streamcheck.diff.expected import GeneratedCall
from streamcheck.model.arguments import json_object
from streamcheck.model.output import SentCall


class PairedCalls(NamedTuple):
    pairs: dict[SentCall, GeneratedCall]
    missing: list[GeneratedCall]
    extra: list[SentCall]


def pair_calls(generated: Sequence[GeneratedCall], sent: Sequence[SentCall]) -> PairedCalls:
    """Pair the most alike first, so that one lost call does not shift all the calls after it."""
    pairs = {}
    missing, extra = list(generated), list(sent)
    for key in (_by_name_and_arguments, _by_name, _by_arguments, _in_order):
        waiting: dict[Hashable, deque[GeneratedCall]] = defaultdict(deque)
        for each in missing:
            waiting[key(each.name, each.arguments)].append(each)
        unpaired, extra = extra, []
        for call in unpaired:
            if queue := waiting.get(key(call.name, call.arguments.text)):
                pairs[call] = queue.popleft()
            else:
                extra.append(call)
        missing = sorted((c for queue in waiting.values() for c in queue), key=lambda c: c.start)
    return PairedCalls(pairs, missing, extra)


def call_at(offset: int, calls: Sequence[GeneratedCall]) -> GeneratedCall | None:
    """Return the call that has this offset of the generated text. `calls` must be in order."""
    started = bisect_right(calls, offset, key=lambda call: call.start)
    return calls[started - 1] if started and offset < calls[started - 1].end else None


def _by_name_and_arguments(name: str, arguments: str) -> Hashable:
    return name, _by_arguments(name, arguments)


def _by_name(name: str, arguments: str) -> Hashable:
    return name


def _by_arguments(name: str, arguments: str) -> Hashable:
    return repr(json_object(arguments) or arguments)


def _in_order(name: str, arguments: str) -> Hashable:
    return None
