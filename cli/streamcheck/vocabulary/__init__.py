"""Where token bytes come from: a tokenizer, or the server's own endpoints."""

from collections.abc import Sequence
from typing import Protocol

from streamcheck_parsers.boundary import Token


class Vocabulary(Protocol):
    source: str

    def added_tokens(self) -> list[Token]: ...

    def look_up(self, ids: Sequence[int]) -> list[Token]:
        """Return the tokens that it can tell from their IDs alone."""

    def look_up_together(self, ids: Sequence[int]) -> list[Token]:
        """Return the tokens that it can tell from a whole text's IDs, given in their order."""
