"""The families that a command knows, and what can be asked of all of them together."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from streamcheck_parsers.family import Family

_SHAPE_OF_SPECIAL_TOKEN = re.compile(r"<[|｜]\S+[|｜]>|<(?:pad|(?:start|end)_of_turn)>")


@dataclass(frozen=True, eq=False)
class FamilyTable:
    """A session owns one table, and passes it to the code that needs more than one family."""

    members: tuple[Family, ...]
    """If a reply fits several families equally well, the first of them is chosen."""
    fallback: Family
    """The family to use where text must be written or tokenized and no family is known."""

    def __iter__(self) -> Iterator[Family]:
        return iter(self.members)

    @cached_property
    def marker_tokens(self) -> frozenset[str]:
        """Every family's marker tokens, without its stop tokens."""
        return frozenset(
            t for family in self for t in family.marker_tokens if t not in family.stop_tokens
        )

    @cached_property
    def all_markup(self) -> frozenset[str]:
        """Every family's markers and added tokens, including those that delimit a turn."""
        return frozenset(
            m for f in self for m in (*f.markers, *f.marker_tokens, *f.chat_template_tokens)
        )

    @cached_property
    def non_special_marker_tokens(self) -> tuple[str, ...]:
        """The marker tokens that `skip_special_tokens` leaves in the text."""
        return tuple(
            dict.fromkeys(t for f in self if not f.markers_are_special for t in f.marker_tokens)
        )

    def is_special_token(self, text: str) -> bool:
        """Guess whether a token is special, for when no tokenizer can be asked.

        A family's definition decides for its own tokens. For any other, its shape decides.
        """
        if text in self._is_special:
            return self._is_special[text]
        return bool(_SHAPE_OF_SPECIAL_TOKEN.fullmatch(text))

    @cached_property
    def _is_special(self) -> dict[str, bool]:
        return {
            token: family.markers_are_special or token in family.chat_template_tokens
            for family in self
            for token in (*family.marker_tokens, *family.chat_template_tokens)
        }
