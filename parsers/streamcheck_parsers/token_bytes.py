"""Gets each token's true bytes out of a transformers tokenizer, which itself only gives text."""

import re
from collections.abc import Sequence
from typing import Any

from streamcheck_parsers.boundary import Token

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_PRINTING = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_OTHERS = [byte for byte in range(256) if byte not in _PRINTING]
BYTE_LETTERS = [chr(b if b in _PRINTING else 0x100 + _OTHERS.index(b)) for b in range(256)]
"""Byte-level vocabularies spell a byte as itself where it prints, and the others from U+0100 up."""
_BYTE_OF = {letter: byte for byte, letter in enumerate(BYTE_LETTERS)}


class PretrainedVocabulary:
    def __init__(self, tokenizer: Any, name: str) -> None:
        self.source = f"tokenizer {name}"
        self._tokenizer = tokenizer
        self._added = {
            token_id: Token(token_id, token.content.encode(), added=True, special=token.special)
            for token_id, token in getattr(tokenizer, "added_tokens_decoder", {}).items()
        }
        self._size = len(tokenizer)
        # SentencePiece drops the space that starts a text, so a token is decoded after another.
        self._lead = self.encode("a")
        self._lead_length = len(self._decode(self._lead))

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def tokens_of(self, text: str) -> list[Token]:
        ids = self.encode(text)
        by_id = {token.id: token for token in self.look_up(ids)}
        return [by_id[token_id] for token_id in ids]

    def added_tokens(self) -> list[Token]:
        return list(self._added.values())

    def look_up(self, ids: Sequence[int]) -> list[Token]:
        return [
            self._added.get(token_id) or Token(token_id, self._bytes(token_id))
            for token_id in dict.fromkeys(ids)
            if token_id in self._added or 0 <= token_id < self._size
        ]

    look_up_together = look_up

    def _decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, clean_up_tokenization_spaces=False))

    def _bytes(self, token_id: int) -> bytes:
        text = self._decode([*self._lead, token_id])[self._lead_length :]
        if "\ufffd" in text:  # Part of a character: only the token's spelling has its bytes.
            spelling = str(self._tokenizer.convert_ids_to_tokens(token_id))
            return bytes_of_vocabulary_entry(spelling) or text.encode()
        return text.encode()


def bytes_of_vocabulary_entry(spelling: str) -> bytes | None:
    """Read a token as a byte-level vocabulary or a byte fallback spells it."""
    if byte := _BYTE_TOKEN.fullmatch(spelling):
        return bytes.fromhex(byte[1])
    if all(char in _BYTE_OF for char in spelling):
        return bytes(_BYTE_OF[char] for char in spelling)
    return None
