"""Finds, for each recording in OLD, the one in NEW that it is to be compared with.

Two recordings of one response, from both sides of a gateway, share its ID. Otherwise they are
paired by their requests: first those that agree in everything, then those that agree in less. A
gateway may rename the model, add a system prompt or translate the API, so none of that must match.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from msgspec import Struct

from streamcheck.analysis.exchange import exchange_of
from streamcheck.model.inputs import LoadedInput
from streamcheck.model.request import Request
from streamcheck.traffic.digests import canonical_json, digest, is_random_id, text_digest
from streamcheck.traffic.messages import ChatMessage, messages_of

_SETTINGS = ("temperature", "top_p", "seed", "n", "tool_choice", "response_format")


class RequestDigests(NamedTuple):
    settings: bytes
    messages: bytes
    dialogue: bytes
    """Of what the user and the tools said."""


class Recorded(Struct, frozen=True, eq=False):
    """What is kept of a stream until it is paired."""

    source: str
    number: int
    """Which of its file's streams it is."""
    name: str
    """Its path within its folder, without a suffix. `capture --request FOLDER` keeps that."""
    time: float
    response_id: str | None
    request: RequestDigests | None


class Pair(NamedTuple):
    """One side is None if the other has no partner."""

    old: Recorded | None
    new: Recorded | None
    has_same_id: bool = False


def recorded_of(loaded: LoadedInput, name: str) -> Recorded:
    exchange = exchange_of(loaded)
    return Recorded(
        loaded.source,
        loaded.position.number,
        name,
        time=exchange.time.timestamp() if exchange.time else 0,
        response_id=exchange.response_id,
        request=_request_digests(loaded.request),
    )


def message_digest(message: ChatMessage) -> bytes:
    calls = (digest(call.name, text_digest(call.arguments).digest) for call in message.calls)
    role = "system" if message.is_instruction else message.role
    return digest(role, message.content.strip(), *calls)


def _request_digests(request: Request) -> RequestDigests | None:
    if not (messages := messages_of(request)):
        return None
    settings = [request.body.get(name) for name in _SETTINGS]
    settings += [request.stop_strings, request.max_tokens, sorted(request.tools)]
    digests = list(map(message_digest, messages))
    is_dialogue = (not each.is_instruction and each.role != "assistant" for each in messages)
    dialogue = (each for each, is_kept in zip(digests, is_dialogue, strict=True) if is_kept)
    return RequestDigests(digest(canonical_json(settings)), digest(*digests), digest(*dialogue))


_Key = Callable[[Recorded], Hashable]
"""It gives None for a stream that it cannot pair."""

_BY_REQUEST: list[_Key] = [
    lambda each: each.request,
    lambda each: each.request and each.request.messages,
    lambda each: each.request and each.request.dialogue,
]


def pair_up(old: Sequence[Recorded], new: Sequence[Recorded]) -> list[Pair]:
    """Return a pair for each of `new` in its order, and then for what is left of `old`."""
    id_counts = Counter(each.response_id for each in old) | Counter(e.response_id for e in new)

    def own_id(each: Recorded) -> str | None:
        """A mock server may give every response the same ID."""
        return each.response_id if id_counts[each.response_id] == 1 else None

    def with_name(key: _Key) -> _Key:
        return lambda each: key(each) and (key(each), each.name, each.number)

    keys: list[_Key] = [
        lambda each: own_id(each) if is_random_id(each.response_id) else None,
        # Ollama's IDs are numbers below 1,000, so two responses may have the same by chance.
        lambda each: own_id(each) and each.request and (own_id(each), each.request.dialogue),
        *map(with_name, _BY_REQUEST),
        *_BY_REQUEST,
        own_id,
        lambda each: None if each.request else (each.name, each.number),
    ]
    partners: dict[Recorded, Recorded] = {}
    if len(old) == len(new) == 1:
        partners[new[0]] = old[0]
    for key in keys:
        taken = set(partners.values())
        waiting = _by_key([each for each in old if each not in taken], key)
        for each in sorted((e for e in new if e not in partners), key=lambda e: e.time):
            if candidates := waiting.get(key(each)):
                partners[each] = candidates.popleft()
    # A request that NEW has more often than OLD is compared with OLD's first.
    by_request = _by_key(old, lambda each: each.request)
    for each in new:
        if each not in partners and each.request in by_request:
            partners[each] = by_request[each.request][0]
    taken = set(partners.values())
    sides = [(partners.get(each), each) for each in new]
    rest = [(each, None) for each in old if each not in taken]
    return [
        Pair(one, other, bool(one and other and own_id(one) and own_id(one) == own_id(other)))
        for one, other in (*sides, *rest)
    ]


def _by_key(streams: Sequence[Recorded], key: _Key) -> dict[Hashable, deque[Recorded]]:
    groups: dict[Hashable, deque[Recorded]] = defaultdict(deque)
    for each in sorted(streams, key=lambda each: each.time):
        if value := key(each):
            groups[value].append(each)
    return groups
