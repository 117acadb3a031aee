"""Compares deltas with a later event that states the same text whole."""

from streamcheck.model.message import Message, message
from streamcheck.model.wording import common_prefix_length
from streamcheck.wire.blocks import Kind
from streamcheck.wire.payloads import value_of

_SUBJECTS = {"reasoning": "reasoning", "content": "content", "call": "arguments"}


def difference(
    kind: Kind, sent: str, stated: str, event: str | Message
) -> tuple[str, Message] | None:
    """Return the rule that the difference breaks, and a message. Whitespace is no difference."""
    if "".join(sent.split()) == "".join(stated.split()):
        return None
    value = value_of(sent.encode()) if kind == "call" else None
    if value is not None and value == value_of(stated.encode()):
        return None
    sent, stated = sent.strip(), stated.strip()
    start = common_prefix_length(sent, stated)
    end = common_prefix_length(sent[start:][::-1], stated[start:][::-1])
    extra, lost = sent[start : len(sent) - end], stated[start : len(stated) - end]
    subject = _SUBJECTS[kind]
    if not extra.strip():
        rule, text = "lost-text", f'$event has "$lost" in the {subject}, and no delta did'
    elif not lost.strip():
        rule, text = "extra-text", f'the deltas had "$extra" in the {subject}, and $event does not'
    else:
        rule = "lost-text" if len(lost) > len(extra) else "extra-text"
        text = f'the deltas had "$extra" in the {subject}, where $event has "$lost"'
    description = message(text, event=event, lost=lost, extra=extra)
    return "wrong-arguments" if kind == "call" else rule, description
