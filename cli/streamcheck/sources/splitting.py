"""Sorts a file's events into streams, for a file that has retries or a log that interleaves them.

The reply's ID usually tells streams apart, but not always. Some servers give every chunk a new ID,
or only the first or the last, and a printed delta has none. A faulty server may also go on after
its finish, which is for the rules to report. So a stream starts only where two signs agree, such as
a new ID that then recurs, or a role that comes after a finish.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from streamcheck.errors import StreamcheckError
from streamcheck.wire.dialects import dialect_of
from streamcheck.wire.payloads import json_or_none
from streamcheck.wire.requests import dicts_in
from streamcheck.wire.sse import DONE, Event

_TEXT_FIELDS = ("content", "reasoning", "reasoning_content", "tool_calls", "function_call")
_RESPONSE_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_FEWEST_FOR_RANDOM_IDS = 8


class _Signs(NamedTuple):
    """What one event shows about the stream that it belongs to."""

    dialect: str | None = None
    id: str | None = None
    opens: bool = False
    """It has what the first event has. In chat that is the role, which some servers repeat."""
    finishes: bool = False
    has_text: bool = False
    choice: int = 0
    continues_call: bool = False
    item_ids: tuple[str | None, ...] = ()


@dataclass(eq=False)
class _Stream:
    dialect: str | None
    events: list[int] = field(default_factory=list)
    id: str | None = None
    last: _Signs = field(default_factory=_Signs)
    """Its latest event that had a dialect."""
    text_count: int = 0
    opened: set[int] = field(default_factory=set)
    finished: set[int] = field(default_factory=set)
    repeats_role: bool = False
    sent_done: bool = False

    def add(self, position: int, signs: _Signs) -> None:
        self.events.append(position)
        if signs.dialect:
            self.dialect, self.last, self.id = signs.dialect, signs, signs.id or self.id
            self.text_count += signs.has_text
            self.repeats_role |= signs.opens and signs.choice in self.opened
            self.opened |= {signs.choice} if signs.opens else set()
            self.finished |= {signs.choice} if signs.finishes else set()

    def has_ended(self, choice: int) -> bool:
        return self.sent_done or choice in self.finished


def split_into_streams(events: Sequence[Event]) -> list[list[int]]:
    """Return the positions of each stream's events, in the order of the streams' first events."""
    all_signs = [_signs_of(json_or_none(data)) for data, _ in events]
    # Most events of Responses name only their item. The last one lists the items of its response.
    owners = {item: signs.id for signs in all_signs for item in signs.item_ids if signs.id}
    if owners:
        all_signs = [signs._replace(id=owners.get(signs.id, signs.id)) for signs in all_signs]
    splitter = _Splitter(all_signs)
    for position, ((data, _), signs) in enumerate(zip(events, all_signs, strict=True)):
        stream = splitter.stream_for(position, signs)
        stream.add(position, signs)
        stream.sent_done |= data == DONE
    return [stream.events for stream in splitter.streams]


def opens_stream(event: bytes) -> bool:
    """Say whether an event has what the first of a stream has, such as the role."""
    return _signs_of(json_or_none(event)).opens


class _Splitter:
    def __init__(self, all_signs: Sequence[_Signs]) -> None:
        self.streams: list[_Stream] = []
        self._latest: _Stream | None = None
        self._latest_by_dialect: dict[str | None, _Stream] = {}
        self._by_id: dict[str, _Stream] = {}
        self._left_unfinished = False
        """A Messages stream began while another was still open."""
        named = [(n, signs) for n, signs in enumerate(all_signs) if signs.id and signs.dialect]
        self._id_counts = Counter(signs.id for _, signs in named)
        self._text_counts = Counter(signs.id for _, signs in named if signs.has_text)
        self._role_counts = Counter(signs.id for _, signs in named if signs.opens)
        self._last_position = {signs.id: n for n, signs in named}
        self._last_text = max((n for n, s in enumerate(all_signs) if s.has_text), default=-1)
        chat_ids = [signs.id for _, signs in named if signs.dialect == "chat"]
        self._has_random_ids = len(set(chat_ids)) > max(
            0.75 * len(chat_ids), _FEWEST_FOR_RANDOM_IDS
        )
        """Nearly every chunk has its own ID, so two that agree do so by chance."""

    def stream_for(self, position: int, signs: _Signs) -> _Stream:
        named = self._by_id.get(signs.id or "")
        if signs.dialect == "chat" and self._has_random_ids:
            named = None
        latest = self._latest_by_dialect.get(signs.dialect)
        if named and latest and signs.has_text and named.has_ended(signs.choice):
            # A mock or a cache may use an ID again, for the stream that is open now.
            named = named if latest.has_ended(signs.choice) else latest
        if not signs.dialect:  # An error, a ping, the usage or `[DONE]`.
            stream = named or self._latest
        elif self._latest and not self._latest.dialect:
            stream = self._latest
        else:
            stream = named or latest
            if stream and self._starts_another(stream, position, signs, is_named=bool(named)):
                stream = None
        if not stream:
            self.streams.append(stream := _Stream(signs.dialect))
        if signs.id:
            self._by_id[signs.id] = stream
        self._latest = self._latest_by_dialect[signs.dialect] = stream
        return stream

    def _starts_another(
        self, stream: _Stream, position: int, signs: _Signs, is_named: bool
    ) -> bool:
        has_new_id = bool(signs.id and stream.id) and not is_named
        if signs.dialect == "chat":
            if has_new_id and self._id_starts_another(stream, position, signs):
                return True
            return self._role_starts_another(stream, position, signs)
        has_ended = stream.has_ended(0)
        if signs.dialect == "ollama":  # Its ID is the model's name.
            return has_ended or has_new_id
        if not signs.opens:
            if signs.dialect == "messages" and has_ended and self._left_unfinished:
                raise StreamcheckError(
                    "it has Messages streams that are interleaved, and their events have no ID to "
                    "tell them apart: keep only the lines of one request"
                )
            return False
        # A gateway's fault may be to send the first event twice, so that alone starts nothing.
        is_interleaved = has_new_id and self._last_position.get(stream.id, 0) > position
        is_retry = stream.text_count > 0 and (has_new_id or not stream.opened)
        self._left_unfinished |= is_retry and not has_ended and signs.dialect == "messages"
        return has_ended or is_retry or is_interleaved

    def _id_starts_another(self, stream: _Stream, position: int, signs: _Signs) -> bool:
        recurs = self._id_counts[signs.id] > 1 and not self._has_random_ids
        if stream.has_ended(signs.choice):
            old_id_named_reply = self._id_counts[stream.id] > 1 or len(stream.events) == 1
            return bool(self._text_counts[signs.id]) and (recurs or old_id_named_reply)
        if not recurs or signs.continues_call:
            return False
        if self._last_position[stream.id] > position:  # The two IDs alternate.
            return signs.opens or self._text_counts[signs.id] > 1
        starts_with_role = signs.opens and not signs.finishes and self._role_counts[signs.id] == 1
        both_have_text = self._text_counts[stream.id] > 1 and self._text_counts[signs.id] > 1
        return both_have_text or (starts_with_role and stream.text_count > 0)

    def _role_starts_another(self, stream: _Stream, position: int, signs: _Signs) -> bool:
        if not signs.opens or signs.finishes or position > self._last_text:
            return False
        if stream.has_ended(signs.choice):
            return stream.sent_done or not stream.repeats_role
        if stream.repeats_role or not stream.text_count or stream.last.opens:
            return False
        if signs.id:  # With the same ID, a server may send the role again when a call starts.
            is_new_id = signs.id != stream.id and self._id_counts[stream.id] == 1
            return is_new_id and not signs.has_text and signs.choice in stream.opened
        # Printed deltas have no finish reason, but the last of a stream is empty.
        return signs.choice == stream.last.choice and not (signs.has_text and stream.last.has_text)


def _signs_of(event: Any) -> _Signs:
    if not isinstance(event, dict):
        return _Signs()
    dialect = dialect_of(event)
    name, kind = dialect.name if dialect else None, str(event.get("type"))
    if name in ("chat", "completions"):
        return _chat_signs(event, dicts_in(event["choices"])[0])
    if name == "ollama":
        return _Signs(name, _id_in(event, "model"), finishes=event["done"], has_text=True)
    if name == "messages":
        opens, finishes = kind == "message_start", kind == "message_stop"
        return _Signs(name, _id_in(event.get("message")), opens, finishes, "block" in kind)
    if name == "responses":
        item_id = _id_in(event.get("item")) or _id_in(event, "item_id")
        opens, finishes = kind == "response.created", kind in _RESPONSE_ENDINGS
        has_text = "response" not in event and not opens
        response = next(iter(dicts_in([event.get("response")])), {})
        items = tuple(filter(None, map(_id_in, dicts_in(response.get("output")))))
        return _Signs(name, _id_in(response) or item_id, opens, finishes, has_text, item_ids=items)
    return _Signs(id=_id_in(event))


def _chat_signs(event: dict[str, Any], choice: dict[str, Any]) -> _Signs:
    delta = choice["delta"] if isinstance(choice.get("delta"), dict) else {}
    calls, index = dicts_in(delta.get("tool_calls")), choice.get("index")
    return _Signs(
        "chat",  # Chat and text completions share a decoder, so a stream may mix them.
        _id_in(event),
        opens=bool(delta.get("role")),
        finishes=bool(choice.get("finish_reason")),
        has_text=bool(choice.get("text")) or any(map(delta.get, _TEXT_FIELDS)),
        choice=index if isinstance(index, int) else 0,
        continues_call=bool(calls) and not (calls[0].get("id") or delta.get("role")),
    )


def _id_in(value: object, key: str = "id") -> str | None:
    """An ID that someone shortened to `chatcmpl-...` names no reply."""
    found = value.get(key) if isinstance(value, dict) else None
    is_id = isinstance(found, str) and not found.endswith(("-...", "-…", "_...", "_…"))
    return found if is_id and str(found).strip(".…") else None
