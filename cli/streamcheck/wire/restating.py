"""Compares deltas with a later event that states the same text whole."""

from streamcheck.model.wording import quote, shared_start
from streamcheck.wire.blocks import Kind
from streamcheck.wire.payloads import value_of

_SUBJECTS = {"reasoning": "reasoning", "content": "content", "call": "arguments"}


def difference(kind: Kind, sent: str, stated: str, event: str) -> tuple[str, str] | None:
    """Return the rule that the difference breaks, and a message. Whitespace is no difference."""
    if "".join(sent.split()) == "".join(stated.split()):
        return None
    value = value_of(sent.encode()) if kind == "call" else None
    if value is not None and value == value_of(stated.encode()):
        return None
    sent, stated = sent.strip(), stated.strip()
    start = shared_start(sent, stated)
    end = shared_start(sent[start:][::-1], stated[start:][::-1])
    extra, lost = sent[start : len(sent) - end], stated[start : len(stated) - end]
    subject = _SUBJECTS[kind]
    if not extra.strip():
        rule, message = "lost-text", f"{event} has {quote(lost)} in the {subject}, and no delta did"
    elif not lost.strip():
        rule, message = (
            "extra-text",
            f"the deltas had {quote(extra)} in the {subject}, and {event} has not",
        )
    else:
        rule = "lost-text" if len(lost) > len(extra) else "extra-text"
        message = f"the deltas had {quote(extra)} in the {subject}, where {event} has {quote(lost)}"
    return "wrong-arguments" if kind == "call" else rule, message
