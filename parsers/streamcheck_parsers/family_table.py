"""The families that a command knows, and what can be asked of all of them together."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from streamcheck_parsers.family import Family

_SHAPE_OF_SPECIAL_TOKEN = re.compile(r"<[|｜]\S+[|｜]>|<(?:pad|(?:start|end)_of_turn)>")


@dataclass(frozen=True, eq=False)
class FamilyTable:
    """A session owns one table, and passes it to the code that needs more than one family."""

    members: tuple[Family, ...]
    """If a reply fits several families equally well, the first of them is chosen."""
    fallback: Family
    """The family to use where text must be written or tokenized and no family is known."""
    given: Family | None = None
    """The family that the user named. It is used for every reply, and nothing is detected."""
    learned: Family | None = None
    """The family of the model's chat template. A reply's own markers can overrule it."""

    def __iter__(self) -> Iterator[Family]:
        return iter(self.members)

    def named(self, name: str) -> Family | None:
        return next((family for family in self if family.name == name), None)

    def with_family(self, family: Family, *, is_given: bool) -> "FamilyTable":
        """Return a table that has this family first. One that was already given outranks it."""
        return self if self.given else _with_family(self, family, is_given)

    def with_special_markers(self, markers: frozenset[str]) -> "FamilyTable":
        """Return a table in which these markers of the given or learned family are special."""
        own = self.given or self.learned
        if not own or markers <= {*own.special_markers}:
            return self
        return _with_family(self, _with_special(own, markers), is_given=bool(self.given))

    @cached_property
    def marker_tokens(self) -> frozenset[str]:
        """Every family's marker tokens, without its stop tokens and its ambiguous markers."""
        return frozenset(t for f in self for t in f.telling_marker_tokens if t not in f.stop_tokens)

    @cached_property
    def all_tokens(self) -> frozenset[str]:
        """Every family's marker tokens, and the tokens that delimit its turns."""
        return frozenset(t for f in self for t in (*f.marker_tokens, *f.chat_template_tokens))

    @cached_property
    def all_markup(self) -> frozenset[str]:
        """Every family's markers and added tokens, including those that delimit a turn."""
        return frozenset(m for family in self for m in family.all_markup)

    @cached_property
    def unambiguous_markup(self) -> frozenset[str]:
        """The markup that an answer is not expected to have, whichever model wrote it."""
        return frozenset(m for f in self for m in f.all_markup if m not in f.ambiguous_markers)

    @cached_property
    def non_special_marker_tokens(self) -> tuple[str, ...]:
        """The marker tokens that `skip_special_tokens` leaves in the text."""
        tokens = (t for family in self for t in family.telling_marker_tokens)
        return tuple(t for t in dict.fromkeys(tokens) if not self.is_special_token(t))

    def is_special_token(self, text: str) -> bool:
        """Guess whether a token is special, for when no tokenizer can be asked.

        The first family that has the token decides. For any other token, its shape decides.
        """
        if text in self._is_special:
            return self._is_special[text]
        return bool(_SHAPE_OF_SPECIAL_TOKEN.fullmatch(text))

    @cached_property
    def _is_special(self) -> dict[str, bool]:
        return {
            token: family.is_special_token(token)
            for family in reversed(self.members)
            for token in (*family.marker_tokens, *family.chat_template_tokens)
            if token not in family.ambiguous_markers or family in (self.given, self.learned)
        }


@lru_cache(maxsize=16)
def _with_special(family: Family, markers: frozenset[str]) -> Family:
    special = (t for t in family.marker_tokens if t in markers or t in family.special_markers)
    return replace(family, special_markers=tuple(special))


@lru_cache(maxsize=16)  # The patterns for a table's markup are compiled once for each table.
def _with_family(table: FamilyTable, family: Family, is_given: bool) -> FamilyTable:
    members = (family, *(each for each in table if each.name != family.name))
    if is_given:
        return FamilyTable(members, fallback=family, given=family)
    return FamilyTable(members, table.fallback, learned=family)
