"""Joins the parts of chunks and replies that a program printed, into events and whole messages.

A delta and a message have the same fields, so one that does not say which it is goes by its
neighbours. A program may also print a thing twice, such as a delta and then its tool call.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any

from msgspec.structs import replace

from streamcheck.sources.pasted.collecting import Piece
from streamcheck.sources.pasted.shapes import JOINED_BY
from streamcheck.sources.pasted.values import to_json

_FEWEST_DELTAS = 3
"""This many messages with a role, on consecutive lines, are deltas that each have the role."""
_PART_KINDS = ("delta", "message", "delta or message", "finish")


def join_parts(pieces: Sequence[Piece]) -> Iterator[list[Piece]]:
    """Yield runs of "delta" pieces, and each "message" in a list of its own. All have `data`."""
    relevant = [p for p in pieces if p.kind in (*_PART_KINDS, "other turn", "request")]
    for is_part, run in groupby(relevant, key=lambda piece: piece.kind in _PART_KINDS):
        if is_part:
            parts = _as_deltas_or_messages(_with_finishes(list(run)))
            if deltas := _without_repeats([part for part in parts if part.kind == "delta"]):
                yield _as_events(deltas)
            messages = _merged([part for part in parts if part.kind == "message"])
            yield from ([_as_reply(message)] for message in messages)


def _delta(part: Piece) -> dict[str, Any]:
    delta: dict[str, Any] = part.shape.value["delta"]
    return delta


def _with_finishes(parts: list[Piece]) -> list[Piece]:
    """Give a finish reason that stands alone to the part before it."""
    joined: list[Piece] = []
    for part in parts:
        if part.kind != "finish":
            joined.append(part)
        elif joined and not joined[-1].shape.value.get("finish_reason"):
            last = joined[-1]
            shape = last.shape._replace(
                value=last.shape.value | part.shape.value, shows_finish=True
            )
            lines = range(last.lines.start, part.lines.stop)
            joined[-1] = replace(last, shape=shape, lines=lines)
    return joined


def _as_deltas_or_messages(parts: list[Piece]) -> list[Piece]:
    """Decide for each "delta or message" which it is."""
    if len(parts) == 1 and _is_only_arguments(parts[0]):
        shape = parts[0].shape._replace(shows_call_ids=False)
        return [replace(parts[0], kind="message", shape=shape)]
    # Chunks share their reply's ID, while each message has its own.
    id_counts = Counter(part.shape.reply_id for part in parts if _has_id(part))
    parts = [
        replace(part, kind="delta" if id_counts[part.shape.reply_id] > 1 else "message")
        if part.kind == "delta or message" and _has_id(part)
        else part
        for part in parts
    ]
    open_parts = [part for part in parts if part.kind == "delta or message"]
    lacks_role = sum("role" not in _delta(part) for part in open_parts)
    is_one_block = all(
        one.lines.stop + 1 >= other.lines.start for one, other in pairwise(open_parts)
    )
    are_deltas = (
        (len(open_parts) > 1 and lacks_role >= len(open_parts) - lacks_role and is_one_block)
        or lacks_role >= _FEWEST_DELTAS
        or (len(open_parts) >= _FEWEST_DELTAS and is_one_block)
    )
    has_deltas = any(part.kind == "delta" for part in parts)

    def with_kind(part: Piece) -> Piece:
        delta = _delta(part)
        is_full = "role" in delta and len(delta) > 1
        is_delta = are_deltas or (has_deltas and not is_full) or delta.keys() == {"role"}
        return replace(part, kind="delta" if is_delta else "message")

    return [with_kind(part) if part.kind == "delta or message" else part for part in parts]


def _has_id(part: Piece) -> bool:
    return isinstance(part.shape.reply_id, str)


def _is_only_arguments(part: Piece) -> bool:
    """Someone who pastes one `"arguments": "{…"` and no index has pasted all of those arguments."""
    match _delta(part):
        case {"tool_calls": [{"index": None, "function": {"name": None, "arguments": str(text)}}]}:
            return not part.shape.wrapping and text.startswith('{"')
    return False


def _without_repeats(deltas: list[Piece]) -> list[Piece]:
    """Of two neighbours that were printed differently and say the same, keep the fuller one."""
    kept: list[Piece] = []
    may_be_repeated = False
    for part in deltas:
        last = kept[-1] if may_be_repeated else None
        is_other_print = last is not None and last.shape.wrapping != part.shape.wrapping
        if (
            last
            and is_other_print
            and _calls_or_texts(last)
            and _calls_or_texts(last) == _calls_or_texts(part)
        ):
            fuller = max(last, part, key=lambda each: each.shape.wrapping)
            kept[-1] = replace(fuller, lines=range(last.lines.start, part.lines.stop))
            may_be_repeated = False
        else:
            kept.append(part)
            may_be_repeated = True
    return kept


def _calls_or_texts(part: Piece) -> list[object]:
    delta = _delta(part)
    calls = [call["function"] for call in delta.get("tool_calls", ())]
    return calls or [delta[key] for key in ("reasoning", "content") if key in delta]


def _as_events(deltas: list[Piece]) -> list[Piece]:
    indexes: dict[str, int] = {}
    call_count = 0
    events = []
    for part in deltas:
        for call in _delta(part).get("tool_calls", ()):
            if key := call.pop(JOINED_BY, None):
                if call["function"]["name"] or key not in indexes:
                    indexes[key], call_count = call_count, call_count + 1
                call["index"] = indexes[key]
        names = {"id": part.shape.reply_id, "model": part.shape.model}
        event = {key: name for key, name in names.items() if isinstance(name, str)}
        data = to_json({**event, "choices": [part.shape.value]})
        events.append(replace(part, data=data, printed_as=f"parts of {part.printed_as}"))
    return events


def _merged(messages: list[Piece]) -> list[Piece]:
    """Make one message of the items of a list, such as `tool_calls` or `content`."""
    groups: list[list[Piece]] = []
    for part in messages:
        last = groups[-1][-1] if groups else None
        if last and _are_in_one_list(last, part):
            groups[-1].append(part)
        else:
            groups.append([part])
    return [group[0] if len(group) == 1 else _message_of(group) for group in groups]


def _are_in_one_list(one: Piece, other: Piece) -> bool:
    """Responses lists a message beside its reasoning and calls. Two messages are two replies."""
    wrappings = {one.shape.wrapping, other.shape.wrapping}
    if wrappings == {0, 1}:
        return one.lines == other.lines
    return wrappings == {0} and other.lines.start <= one.lines.stop


def _message_of(items: list[Piece]) -> Piece:
    deltas = list(map(_delta, items))
    delta: dict[str, Any] = {
        key: "".join(each.get(key, "") for each in deltas) for key in ("reasoning", "content")
    }
    delta["tool_calls"] = [call for each in deltas for call in each.get("tool_calls", ())]
    shape = items[-1].shape._replace(
        value=items[-1].shape.value | {"delta": delta},
        shows_call_ids=all(item.shape.shows_call_ids for item in items),
        wrapping=max(item.shape.wrapping for item in items),
        is_vague=all(item.shape.is_vague for item in items),
    )
    return replace(
        items[-1],
        shape=shape,
        lines=range(items[0].lines.start, items[-1].lines.stop),
        lacks_text=any(item.lacks_text for item in items),
        is_damaged=any(item.is_damaged for item in items),
    )


def _as_reply(message: Piece) -> Piece:
    choice = dict(message.shape.value)
    choice["message"] = choice.pop("delta")
    model = message.shape.model if isinstance(message.shape.model, str) else None
    return replace(message, data=to_json({"model": model, "choices": [choice]}))
