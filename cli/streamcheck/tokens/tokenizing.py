"""Gives token IDs to text that has none. The output calls such IDs "inferred"."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise

from streamcheck.model.tokens import Prompt, TokenTable, UserTokenizer
from streamcheck_parsers.boundary import Token
from streamcheck_parsers.family import Family
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.tags import pattern_for_any

_WORD_PIECE = re.compile(r' ?[A-Za-z]{1,9}| ?[{}\[\]",:]{1,2}|\n+|.', re.DOTALL)
_PAST_ANY_VOCABULARY = 1 << 24


class Tokenizer:
    """Tokenizes with the user's tokenizer if there is one, and otherwise into word pieces.

    Word pieces imitate a real vocabulary: each of the family's markers is one token, a word is
    one or two, and a wide character is split in the middle.
    """

    def __init__(
        self,
        family: Family | None,
        families: FamilyTable,
        real: UserTokenizer | None = None,
        real_tokens: TokenTable | None = None,
        special: Iterable[str] = (),
        markers: Collection[str] = (),
    ) -> None:
        """`real` is the user's tokenizer, and `real_tokens` has the tokens already taken from it.

        `special` lists more texts that become special tokens, and `markers` more added tokens that
        are not special.
        """
        self.table = TokenTable("word pieces")
        """Every token that it has given out."""
        self._families, self._real = families, real
        self._ids: dict[bytes, int] = {}
        self._first_id = _PAST_ANY_VOCABULARY if real else 1
        self._markers = (*family.chat_template_tokens, *family.marker_tokens) if family else ()
        if real and real_tokens:
            self.table = TokenTable(real_tokens.source, dict(real_tokens.by_id))
        else:
            for text in self._markers:
                is_special = bool(family and family.is_special_token(text))
                self._add(text.encode(), added=True, special=is_special)
            for text in (*special, *markers):
                self._add(text.encode(), added=True, special=text not in markers)
                self._markers += (text,)

    def encode(self, text: str, boundaries: Collection[int] = ()) -> list[int]:
        """Return the text's IDs. A word piece also ends at each offset in `boundaries`."""
        if self._real:
            tokens = self._real.encode(text)
            self.table.add(tokens)
            return [token.id for token in tokens]
        markers = [found.span() for found in pattern_for_any(self._markers).finditer(text)]
        inside_markers = {at for start, end in markers for at in range(start + 1, end)}
        edges = {0, len(text), *(at for span in markers for at in span), *boundaries}
        segments = (text[start:end] for start, end in pairwise(sorted(edges - inside_markers)))
        return [self._id_of(piece) for segment in segments for piece in self._word_pieces(segment)]

    def encode_prompt(self, text: str | None) -> Prompt:
        return self.table.decode_prompt(self.encode(text) if text else ())

    def ids_of_token(self, data: bytes) -> list[int]:
        """Return the ID for bytes that are known to be one token. A tokenizer may give several."""
        if self._real and "\ufffd" not in data.decode(errors="replace"):
            return self.encode(data.decode())
        return [self._id_of(data)]

    def _word_pieces(self, text: str) -> Iterator[bytes]:
        for piece in [text] if text in self._markers else _WORD_PIECE.findall(text):
            data = piece.encode(errors="replace")
            is_wide_character = len(piece) == 1 and len(data) > 2
            yield from (data[:2], data[2:]) if is_wide_character else (data,)

    def _id_of(self, data: bytes) -> int:
        if data not in self._ids:
            special = self._families.is_special_token(data.decode(errors="replace"))
            self._add(data, added=special, special=special)
        return self._ids[data]

    def _add(self, data: bytes, *, added: bool, special: bool) -> None:
        token_id = self._ids.setdefault(data, self._first_id + len(self._ids))
        self.table.add([Token(token_id, data, added, special)])
