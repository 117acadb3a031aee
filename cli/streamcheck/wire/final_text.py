"""Compares the deltas of a Responses stream with the final text that a later event repeats."""

from typing import NamedTuple

from streamcheck.model.message import Message, message
from streamcheck.model.wording import common_prefix_length
from streamcheck.wire.blocks import BlockKind
from streamcheck.wire.payloads import json_or_none

_TEXT_NAMES = {
    "reasoning": Message("reasoning"),
    "content": Message("content"),
    "call": Message("arguments"),
}


class Mismatch(NamedTuple):
    """A finding without its severity, which depends on the event that has the final text."""

    rule: str
    description: Message


def compare_with_final_text(
    kind: BlockKind, streamed: str, final: str, event_name: str | Message
) -> Mismatch | None:
    """Return how the joined deltas differ from the final text, or None if they agree.

    Whitespace is ignored, and arguments agree if they are the same JSON value. The message quotes
    what is left of each text once their common start and their common end are removed.
    """
    if "".join(streamed.split()) == "".join(final.split()):
        return None
    arguments = json_or_none(streamed.encode()) if kind == "call" else None
    if arguments is not None and arguments == json_or_none(final.encode()):
        return None
    streamed, final = streamed.strip(), final.strip()
    prefix_length = common_prefix_length(streamed, final)
    streamed, final = streamed[prefix_length:], final[prefix_length:]
    suffix_length = common_prefix_length(streamed[::-1], final[::-1])
    extra, lost = streamed[: len(streamed) - suffix_length], final[: len(final) - suffix_length]
    if not extra.strip():
        rule, text = "lost-text", '$event has "$lost" in the $where, but no delta sent it'
    elif not lost.strip():
        rule, text = "extra-text", 'the deltas sent "$extra" in the $where, but $event lacks it'
    else:
        rule = "lost-text" if len(lost) > len(extra) else "extra-text"
        text = 'the deltas sent "$extra" in the $where, but $event has "$lost" instead'
    description = message(text, event=event_name, where=_TEXT_NAMES[kind], lost=lost, extra=extra)
    return Mismatch("wrong-arguments" if kind == "call" else rule, description)
