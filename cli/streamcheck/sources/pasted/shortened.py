"""Fills in what `...` has taken from events, so that its absence is not taken for a fault.

`{"type": "content_block_start", ...}` says that a block opened, but not which or of what kind. The
events around it show that. Only an event that has `...` is changed, and no text is ever added.
"""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from streamcheck.sources.pasted.collecting import Piece
from streamcheck.sources.pasted.values import to_json
from streamcheck.wire.payloads import json_or_none
from streamcheck.wire.requests import dicts_in

_KIND_OF_DELTA = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "input_json_delta": "tool_use",
    "response.output_text.delta": "message",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.function_call_arguments.delta": "function_call",
}
"""Maps the type of a delta to the type of the block or item that it belongs in."""
_BLOCK_FIELDS = {"content_block_start": "content_block", "response.output_item.added": "item"}
_FINAL_TEXT_FIELDS = ("text", "arguments", "content", "summary", "output")


def with_gaps_filled(pieces: Sequence[Piece]) -> list[Piece]:
    """Return one stream's pieces, with each shortened event made whole enough to decode."""
    if not any(piece.is_shortened for piece in pieces):
        return list(pieces)
    events = [each if isinstance(each := json_or_none(p.data), dict) else {} for p in pieces]
    filled, index, has_call = [], -1, False
    for piece, event, kind in zip(pieces, events, _kinds_of_next_deltas(events), strict=True):
        event_type = str(event.get("type"))
        has_call |= kind == "tool_use"
        index += event_type == "content_block_start"
        if piece.is_shortened and piece.kind == "event":
            if event_type.startswith("content_block"):
                event.setdefault("index", max(index, 0))
            _fill(event, event_type, kind, has_call=has_call)
            piece = replace(piece, data=to_json(event))
        index = event["index"] if isinstance(event.get("index"), int) else index
        filled.append(piece)
    return filled


def _kinds_of_next_deltas(events: Sequence[dict[str, Any]]) -> list[str | None]:
    """For each event, return the kind of block that the next delta needs, up to the next block."""
    kinds: list[str | None] = []
    kind = None
    for event in reversed(events):
        types = (str(each.get("type")) for each in dicts_in([event, event.get("delta")]))
        kind = next(filter(None, map(_KIND_OF_DELTA.get, types)), kind)
        kinds.append(kind)
        kind = None if str(event.get("type")) in _BLOCK_FIELDS else kind
    return kinds[::-1]


def _fill(event: dict[str, Any], event_type: str, kind: str | None, *, has_call: bool) -> None:
    if key := _BLOCK_FIELDS.get(event_type):
        _object_at(event, key).setdefault("type", kind)
    elif event_type == "message_delta":
        _object_at(event, "delta").setdefault("stop_reason", "tool_use" if has_call else "end_turn")
    elif event_type == "response.output_item.done":
        _object_at(event, "item")
    if event_type.startswith("response.") and not event_type.endswith((".delta", ".added")):
        # A final text that may be shortened cannot be compared with the deltas.
        for holder in dicts_in([event, event.get("item"), event.get("response")]):
            for key in _FINAL_TEXT_FIELDS:
                holder.pop(key, None)
        if event_type.endswith(".done") and event_type != "response.output_item.done":
            event["type"] = "response.shortened"


def _object_at(event: dict[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(event.get(key), dict):
        event[key] = {}
    found: dict[str, Any] = event[key]
    return found
