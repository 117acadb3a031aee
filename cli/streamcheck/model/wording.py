"""Helpers for showing stream text to a person: on one line, and unable to control the terminal."""

import re
import unicodedata

QUOTE_LENGTH = 60

_SYMBOLS = {"\n": "⏎", "\t": "⇥", "\r": "␍", "\x1b": "␛"}
_NOT_PRINTABLE_ASCII = re.compile(r"[^ -~]")
# Control and format characters act on the terminal, or on the characters around them.
_CONTROL_CATEGORIES = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})
# Terminals disagree on the width of an emoji that has a variation selector or a skin tone.
_EMOJI_MODIFIERS = re.compile("[\ufe00-\ufe0f\U0001f3fb-\U0001f3ff]")


def visible(text: str) -> str:
    """Replace each control or invisible character with a symbol or an escape sequence."""
    return _NOT_PRINTABLE_ASCII.sub(_escape, text)


def _escape(found: re.Match[str]) -> str:
    char = found[0]
    if char in _SYMBOLS:
        return _SYMBOLS[char]
    if unicodedata.category(char) in _CONTROL_CATEGORIES or _EMOJI_MODIFIERS.match(char):
        return ascii(char)[1:-1]
    return char


def shorten(text: str, length: int = QUOTE_LENGTH) -> str:
    """Make the text visible, and leave out its middle if it is longer than `length`."""
    if len(text) > length:
        text = f"{text[: length // 2]}…{text[1 - length // 2 :]}"
    return visible(text)


def quote(text: str) -> str:
    return f'"{shorten(text)}"'


def count(number: int, noun: str) -> str:
    """Return, for example, "1 token" or "2,000 tokens"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def common_prefix_length(one: str, other: str) -> int:
    if one == other:
        return len(one)
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))
