"""Gives token IDs to text that has none. Such IDs are inferred, and are shown as that."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise

from streamcheck.model.tokens import TokenTable
from streamcheck_parsers.boundary import Token
from streamcheck_parsers.families import FAMILIES
from streamcheck_parsers.family import Family
from streamcheck_parsers.tags import finder

_WORD_PIECE = re.compile(r' ?[A-Za-z]{1,9}| ?[{}\[\]",:]{1,2}|\n+|.', re.DOTALL)
_SPECIAL = re.compile(r"<[|｜]\S+[|｜]>|<(?:pad|(?:start|end)_of_turn)>")
_KNOWN = {
    token: family.special or token in family.turn_tokens
    for family in FAMILIES
    for token in (*family.tokens, *family.turn_tokens)
}


def looks_special(text: str) -> bool:
    """Go by what the families say of their own tokens, and otherwise by the shape."""
    return _KNOWN[text] if text in _KNOWN else bool(_SPECIAL.fullmatch(text))


class Tokenizer:
    """The user's tokenizer if there is one, else the family's markers and word pieces."""

    def __init__(
        self, family: Family | None, given: TokenTable, special: Iterable[str] = ()
    ) -> None:
        self._encode = given.encode
        self.table = TokenTable(given.source if given.encode else "word pieces", inferred=True)
        self._ids: dict[bytes, int] = {}
        self._first_id = 1 << 24 if given.encode else 1  # Past those of any real vocabulary.
        self._markers = (*family.turn_tokens, *family.tokens) if family else ()
        if given.encode:
            self.table.add(given.by_id.values())
        else:
            for text in self._markers:
                self._add(text.encode(), True, looks_special(text))
            for text in special:
                self._add(text.encode(), True, True)

    def cut(self, text: str, breaks: Collection[int] = ()) -> list[int]:
        """A word piece also ends at each of `breaks`."""
        if self._encode:
            tokens = self._encode(text)
            self.table.add(tokens)
            return [token.id for token in tokens]
        markers = [found.span() for found in finder(self._markers).finditer(text)]
        inside = {at for start, end in markers for at in range(start + 1, end)}
        edges = {0, len(text), *(at for span in markers for at in span), *breaks} - inside
        stretches = (text[start:end] for start, end in pairwise(sorted(edges)))
        return [self._id_of(piece) for stretch in stretches for piece in self._pieces(stretch)]

    def whole(self, data: bytes) -> list[int]:
        """Number what is known to be one token."""
        if self._encode and not data.decode(errors="replace").count("\ufffd"):
            return self.cut(data.decode())
        return [self._id_of(data)]

    def _pieces(self, text: str) -> Iterator[bytes]:
        """Each wide character comes in two, as in real vocabularies."""
        for piece in [text] if text in self._markers else _WORD_PIECE.findall(text):
            data = piece.encode(errors="replace")
            is_wide = len(piece) == 1 and len(data) > 2
            yield from (data[:2], data[2:]) if is_wide else (data,)

    def _id_of(self, data: bytes) -> int:
        if data not in self._ids:
            special = looks_special(data.decode(errors="replace"))
            self._add(data, special, special)
        return self._ids[data]

    def _add(self, data: bytes, added: bool, special: bool) -> None:
        token_id = self._ids.setdefault(data, self._first_id + len(self._ids))
        self.table.add([Token(token_id, data, added, special)])
