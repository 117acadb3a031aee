"""Tokens as bytes, so that a character split over several of them can be put together."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from streamcheck_parsers.boundary import Token


@dataclass
class TokenTable:
    source: str | None = None
    """Where the bytes came from, in words for the user."""
    by_id: dict[int, Token] = field(default_factory=dict)
    inferred: bool = False
    """The IDs are ours, not the server's."""
    missing: int | None = 0
    """How many of the generated tokens the stream lacks. None if that cannot be told."""
    encode: Callable[[str], list[Token]] | None = None
    """Cuts text into tokens, if the user named the tokenizer."""

    def __getitem__(self, token_id: int) -> Token:
        return self.by_id.get(token_id) or Token(token_id, None)

    def add(self, tokens: Iterable[Token]) -> None:
        self.by_id.update((token.id, token) for token in tokens)

    def unknown(self, ids: Iterable[int]) -> set[int]:
        return set(ids) - self.by_id.keys()

    def decode(self, ids: Iterable[int]) -> str:
        return b"".join([token.data or b"" for token in self.each(ids)]).decode(errors="replace")

    def each(self, ids: Iterable[int]) -> list[Token]:
        ids = list(ids)
        try:
            return list(map(self.by_id.__getitem__, ids))
        except KeyError:
            return list(map(self.__getitem__, ids))

    def special_texts(self) -> frozenset[str]:
        return frozenset(token.text for token in self.by_id.values() if token.special)
