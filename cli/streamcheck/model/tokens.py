"""Tokens as bytes, so that a character split over several of them can be put together."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple


class Token(NamedTuple):
    id: int
    data: bytes | None
    """None when no tokenizer has told."""
    added: bool = False
    """Added to the vocabulary by the model's makers, as markers are."""
    special: bool = False
    """Left out of the text under `skip_special_tokens`."""

    @property
    def text(self) -> str:
        return (self.data or b"").decode(errors="replace")


@dataclass
class TokenTable:
    source: str | None = None
    """Where the bytes came from, in words for the user."""
    by_id: dict[int, Token] = field(default_factory=dict)

    def __getitem__(self, token_id: int) -> Token:
        return self.by_id.get(token_id) or Token(token_id, None)

    def add(self, tokens: Iterable[Token]) -> None:
        self.by_id.update((token.id, token) for token in tokens)

    def unknown(self, ids: Iterable[int]) -> set[int]:
        return set(ids) - self.by_id.keys()

    def decode(self, ids: Iterable[int]) -> str:
        return b"".join(self[token_id].data or b"" for token_id in ids).decode(errors="replace")

    def special_texts(self) -> frozenset[str]:
        return frozenset(token.text for token in self.by_id.values() if token.special)
