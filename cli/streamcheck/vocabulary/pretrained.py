"""Token bytes from a transformers tokenizer. No code that a model brings is ever run."""

import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from streamcheck.errors import StreamcheckError
from streamcheck.model.tokens import Token
from streamcheck.model.wording import shorten

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
# Byte-level vocabularies spell a byte as itself where it prints, and the others from U+0100 up.
_PRINTING = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTING} | {
    chr(0x100 + rank): byte for rank, byte in enumerate(sorted({*range(256)} - {*_PRINTING}))
}


class Pretrained:
    def __init__(self, tokenizer: Any, name: str) -> None:
        self.source = f"tokenizer {name}"
        self._tokenizer = tokenizer
        self._added = {
            token_id: Token(token_id, token.content.encode(), added=True, special=token.special)
            for token_id, token in tokenizer.added_tokens_decoder.items()
        }
        self._size = len(tokenizer)
        # SentencePiece drops the space that starts a text, so a token is decoded after another.
        self._lead = self.encode("a")
        self._lead_length = len(self._decode(self._lead))

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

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
            if byte := _BYTE_TOKEN.fullmatch(spelling):
                return bytes.fromhex(byte[1])
            if all(char in _BYTE_OF for char in spelling):
                return bytes(_BYTE_OF[char] for char in spelling)
        return text.encode()


@cache
def load_tokenizer(name: str) -> Pretrained:
    """Load from a folder, from a file in it, or by name from the Hugging Face Hub."""
    path = Path(name).expanduser()
    folder = path.parent if os.path.isfile(path) else path  # noqa: PTH113 - never raises
    local = os.path.isdir(folder)  # noqa: PTH112
    if not local and name.startswith(("/", ".", "~")):
        raise StreamcheckError(f"cannot load the tokenizer {name}: no such folder")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(
            folder if local else name, trust_remote_code=False
        )
        # A recording travels, so it names a folder without the way to it.
        return Pretrained(tokenizer, folder.resolve().name if local else name)
    except Exception as error:  # transformers raises nearly every kind, and the cure is the same.
        reason = shorten(str(error).strip().partition("\n")[0], 200)
        raise StreamcheckError(f"cannot load the tokenizer {name}: {reason}") from error
