"""Stream text as it appears inside messages and views: visible, inert and on one line."""

import re
import unicodedata

_PICTURES = {"\n": "⏎", "\t": "⇥", "\r": "␍", "\x1b": "␛"}
_NOT_PLAIN = re.compile(r"[^ -~]")
# Control and format characters act on a terminal or on their neighbours.
_ACTIVE_CATEGORIES = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})
# Terminals disagree on how wide an emoji is with a variation selector or a skin tone.
_MODIFIERS = re.compile("[\ufe00-\ufe0f\U0001f3fb-\U0001f3ff]")
_QUOTED_LENGTH = 60


def visible(text: str) -> str:
    return _NOT_PLAIN.sub(_picture, text)


def _picture(found: re.Match[str]) -> str:
    char = found[0]
    if char in _PICTURES:
        return _PICTURES[char]
    if unicodedata.category(char) in _ACTIVE_CATEGORIES or _MODIFIERS.match(char):
        return ascii(char)[1:-1]
    return char


def shorten(text: str, length: int = _QUOTED_LENGTH) -> str:
    if len(text) > length:
        text = f"{text[: length // 2]}…{text[1 - length // 2 :]}"
    return visible(text)


def quote(text: str) -> str:
    return f'"{shorten(text)}"'


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shared_start(one: str, other: str) -> int:
    """Return the length of the start that two texts have in common."""
    if one == other:
        return len(one)
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))
