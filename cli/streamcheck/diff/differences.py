"""Says where two outputs for the same tokens differ, and quotes that place in each of them."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from streamcheck.model.arguments import json_object
from streamcheck.model.finding import CHANNELS
from streamcheck.model.output import Output
from streamcheck.model.wording import common_prefix_length

Part = Literal[
    "reasoning", "content", "calls", "arguments", "exception", "finish reason", "grammar"
]

_BEFORE, _AFTER = 20, 30
"""How many characters an excerpt has on each side of the first difference."""


class Difference(NamedTuple):
    part: Part
    one: str
    other: str
    """An excerpt of each output, with `…` where text is left out."""
    is_cosmetic: bool = False
    """Only whitespace differs or, in arguments, only the way in which the same JSON is written."""


def differences(one: Output, other: Output) -> list[Difference]:
    """Return a difference for each part that a client would get otherwise. Cosmetic ones are last.

    How the reply was divided into deltas makes no difference, and neither do the calls' IDs.
    """
    return sorted(_differences(one, other), key=lambda each: each.is_cosmetic)


def _differences(one: Output, other: Output) -> Iterator[Difference]:
    raised = [each.crash.details.exception_type if each.crash else "" for each in (one, other)]
    if raised[0] != raised[1]:
        yield Difference("exception", raised[0], raised[1])
    for channel in CHANNELS:
        ours, theirs = one.channels[channel].text, other.channels[channel].text
        if ours != theirs:
            is_cosmetic = "".join(ours.split()) == "".join(theirs.split())
            if not is_cosmetic and ours.strip() != theirs.strip():
                ours, theirs = ours.strip(), theirs.strip()
            yield Difference(channel, *excerpts(ours, theirs), is_cosmetic)
    names = [[call.name for call in each.calls] for each in (one, other)]
    if names[0] != names[1]:
        listed = (", ".join(f"{name}()" for name in each) for each in names)
        yield Difference("calls", *excerpts(*listed))
    else:
        yield from sorted(_in_arguments(one, other), key=lambda each: each.is_cosmetic)[:1]
    if one.finish_reason != other.finish_reason and raised[0] == raised[1]:
        yield Difference("finish reason", one.finish_reason or "", other.finish_reason or "")


def _in_arguments(one: Output, other: Output) -> Iterator[Difference]:
    for calls in zip(one.calls, other.calls, strict=True):
        ours, theirs = (call.arguments.text for call in calls)
        if ours != theirs:
            value = json_object(ours)
            is_cosmetic = ours.strip() == theirs.strip() or (
                value is not None and _typed(value) == _typed(json_object(theirs))
            )
            yield Difference("arguments", *excerpts(ours, theirs), is_cosmetic)


def _typed(value: object) -> object:
    """Return a value that equals another only if the types do too. In Python, 1 equals True."""
    if isinstance(value, dict):
        return {key: _typed(each) for key, each in value.items()}
    return list(map(_typed, value)) if isinstance(value, list) else (type(value), value)


def excerpts(one: str, other: str) -> tuple[str, str]:
    """Return the text around the first difference, from each of two texts."""
    at = common_prefix_length(one, other)
    start, end = max(at - _BEFORE, 0), at + _AFTER

    def excerpt(text: str) -> str:
        return ("…" if start else "") + text[start:end] + ("…" if len(text) > end else "")

    return excerpt(one), excerpt(other)
