"""The interface of anything that can give the bytes of token IDs."""

from collections.abc import Sequence
from typing import Protocol

from streamcheck_parsers.boundary import Token


class Vocabulary(Protocol):
    source: str
    """Where the bytes come from, in words for the user."""

    def added_tokens(self) -> list[Token]: ...

    def look_up(self, ids: Sequence[int]) -> list[Token]:
        """Return the tokens whose bytes can be found from the ID alone."""

    def look_up_together(self, ids: Sequence[int]) -> list[Token]:
        """Return the tokens of one whole text, whose IDs are given in order.

        This can also find the bytes of a token that holds only part of a character.
        """
