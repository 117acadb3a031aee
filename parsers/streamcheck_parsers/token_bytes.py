"""Gets each token's exact bytes from a tokenizer, whose `decode` gives only text."""

import re
from collections.abc import Sequence
from typing import Any

from streamcheck_parsers.boundary import Token

_BYTE_FALLBACK_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_RESERVED = re.compile(r"<SPECIAL_\d+>|\[control_\d+\]")
_PRINTABLE = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_UNPRINTABLE = [byte for byte in range(256) if byte not in _PRINTABLE]
BYTE_TO_UNICODE = [chr(b if b in _PRINTABLE else 0x100 + _UNPRINTABLE.index(b)) for b in range(256)]
"""The character that stands for each byte in a byte-level BPE vocabulary, such as `Ġ` for a space.

A printable byte stands for itself, and the other bytes take the characters from U+0100 up.
"""
_UNICODE_TO_BYTE = {char: byte for byte, char in enumerate(BYTE_TO_UNICODE)}


class PretrainedVocabulary:
    """Implements `streamcheck.tokens.vocabulary.Vocabulary` with a transformers tokenizer."""

    def __init__(self, tokenizer: Any, name: str) -> None:
        self.source = f"tokenizer {name}"
        self._tokenizer = tokenizer
        self.end_token: str | None = getattr(tokenizer, "eos_token", None)
        self._added = {
            token_id: Token(token_id, token.content.encode(), added=True, special=token.special)
            for token_id, token in getattr(tokenizer, "added_tokens_decoder", {}).items()
        }
        self.size = len(tokenizer)
        # SentencePiece drops the space that starts a text, so each token is decoded after a prefix.
        self._prefix_ids = self.encode("a")
        self._prefix_length = len(self._decode(self._prefix_ids))

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def tokens_of(self, text: str) -> list[Token]:
        ids = self.encode(text)
        by_id = {token.id: token for token in self.look_up(ids)}
        return [by_id[token_id] for token_id in ids]

    def added_tokens(self) -> list[Token]:
        return list(self._added.values())

    def look_up(self, ids: Sequence[int]) -> list[Token]:
        """Return one token for each distinct ID, skipping IDs that are not in the vocabulary."""
        return [
            self._added.get(token_id) or Token(token_id, self._bytes(token_id))
            for token_id in dict.fromkeys(ids)
            if token_id in self._added or 0 <= token_id < self.size
        ]

    look_up_together = look_up  # A tokenizer needs no neighbours to find a token's bytes.

    def _decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, clean_up_tokenization_spaces=False))

    def _bytes(self, token_id: int) -> bytes:
        text = self._decode([*self._prefix_ids, token_id])[self._prefix_length :]
        if "\ufffd" in text:  # For part of a character, only the vocabulary's entry has the bytes.
            entry = str(self._tokenizer.convert_ids_to_tokens(token_id))
            return bytes_of_vocabulary_entry(entry) or text.encode()
        return text.encode()


class MistralVocabulary:
    """Gives token bytes from vLLM's `MistralTokenizer`, which is not a transformers tokenizer."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        special = zip(tokenizer.all_special_ids, tokenizer.all_special_tokens, strict=True)
        self._added = {i: Token(i, text.encode(), added=True, special=True) for i, text in special}

    def added_tokens(self) -> list[Token]:
        """Tekken reserves a thousand control tokens. Those that have no name yet are left out."""
        return [token for token in self._added.values() if not _RESERVED.fullmatch(token.text)]

    def look_up(self, ids: Sequence[int]) -> list[Token]:
        return [self._added.get(i) or Token(i, self._bytes(i)) for i in dict.fromkeys(ids)]

    def _bytes(self, token_id: int) -> bytes:
        inner = self._tokenizer.tokenizer
        if self._tokenizer.is_tekken:
            return bytes(inner.id_to_byte_piece(token_id))
        piece = str(inner.id_to_piece(token_id))
        if byte := _BYTE_FALLBACK_TOKEN.fullmatch(piece):
            return bytes.fromhex(byte[1])
        return piece.replace("▁", " ").encode()


def bytes_of_vocabulary_entry(entry: str) -> bytes | None:
    """Decode a byte-level entry such as `Ġtide`, or a byte fallback such as `<0xE6>`.

    Returns None if the entry is neither.
    """
    if byte := _BYTE_FALLBACK_TOKEN.fullmatch(entry):
        return bytes.fromhex(byte[1])
    if all(char in _UNICODE_TO_BYTE for char in entry):
        return bytes(_UNICODE_TO_BYTE[char] for char in entry)
    return None
