"""Stands in for a text of any length with a few bytes, which are equal if the texts mean the same.

Clients parse what they are sent and write it again, so neither whitespace nor the way in which a
JSON value is written may count as a difference.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from hashlib import blake2b
from typing import Any

from msgspec import Struct

_PIECE_LENGTH = 1 << 14
_EXCERPT_LENGTH = 60
_LAST_WORD = re.compile(r"[A-Za-z\d]{8,}$")


def is_random_id(text: str | None) -> bool:
    """Say whether an ID is unique, as `call_9f2c41ab` is, but not `call_0` or `functions.ls:0`."""
    word = _LAST_WORD.search(text[-64:]) if text else None
    return bool(word and (len(word[0]) >= 16 or any(map(str.isdigit, word[0][:-1]))))


def digest(*parts: str | bytes) -> bytes:
    hasher = blake2b(digest_size=12)
    for part in parts:
        hasher.update(part.encode(errors="replace") if isinstance(part, str) else part)
        hasher.update(b"\0")
    return hasher.digest()


class TextDigest(Struct, frozen=True, gc=False):
    digest: bytes
    length: int
    """The number of characters that are not whitespace."""
    excerpt: str
    """The text itself, without its middle if it is long."""

    def __bool__(self) -> bool:
        return self.length > 0

    def matches(self, other: "TextDigest") -> bool:
        return self.digest == other.digest

    def starts_like(self, other: "TextDigest") -> bool:
        length = min(len(self.excerpt), len(other.excerpt), _EXCERPT_LENGTH // 4)
        return length > 0 and self.excerpt[:length] == other.excerpt[:length]


def text_digest(text: str) -> TextDigest:
    text = text.strip()
    value = parse_json(text) if text.startswith(("{", "[")) else None
    compact = _without_whitespace(text if value is None else canonical_json(value))
    return TextDigest(digest(compact), len(compact), _excerpt(text))


def _without_whitespace(text: str) -> str:
    """A list of all the words of a long reply would take ten times the memory of its text."""
    pieces = (text[start : start + _PIECE_LENGTH] for start in range(0, len(text), _PIECE_LENGTH))
    return "".join(["".join(piece.split()) for piece in pieces])


def argument_digests(arguments: str) -> Mapping[str, TextDigest] | None:
    """Return a digest of each argument by its name, or None if they are not a JSON object.

    Whitespace inside a string counts here, since the tool gets it.
    """
    values = parse_json(arguments.strip() or "{}")
    if not isinstance(values, dict):
        return None
    written = {name: canonical_json(value) for name, value in values.items()}
    return {name: TextDigest(digest(t), len(t), _excerpt(t)) for name, t in written.items()}


def parse_json(text: str) -> Any:
    """Return the value, or None if it is not JSON. As in JavaScript, 1.0 is the same as 1."""
    with suppress(ValueError, RecursionError):
        return json.loads(text, parse_float=_number)
    return None


def canonical_json(value: object) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def _number(text: str) -> float:
    value = float(text)
    return int(value) if value.is_integer() else value


def _excerpt(text: str) -> str:
    half = _EXCERPT_LENGTH // 2
    return text if len(text) <= _EXCERPT_LENGTH else f"{text[:half]}…{text[1 - half :]}"
