"""Decodes tokens that a server gave as its vocabulary file has them, and not as text.

Such a piece has `Ġ` or `▁` for a space, and `<0xF0>` for a byte. Logprobs can be in that form, and
so is what `/detokenize` returns for Mistral's SentencePiece models.
"""

from collections.abc import Mapping
from typing import TypeVar

from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.token_bytes import bytes_of_vocabulary_entry

SENTENCEPIECE_SPACE = "▁"
_Key = TypeVar("_Key")


def decode_pieces(
    texts: Mapping[_Key, str], sent_text: str, families: FamilyTable
) -> dict[_Key, bytes]:
    """Return the true bytes of each token that is such a piece, and leave the others out.

    `Ġ` or `▁` stands for a space only if the text that the server sent never has that letter.
    """

    def is_escape(letter: str) -> bool:
        return letter not in sent_text and any(text.startswith(letter) for text in texts.values())

    is_byte_level = is_escape("Ġ") or is_escape("Ċ")
    is_sentencepiece = is_escape(SENTENCEPIECE_SPACE)
    decoded = {}
    for key, text in texts.items():
        if is_sentencepiece and SENTENCEPIECE_SPACE in text and not families.is_special_token(text):
            decoded[key] = text.replace(SENTENCEPIECE_SPACE, " ").encode()
        is_entry = is_byte_level or (text.startswith("<0x") and text not in sent_text)
        if is_entry and (data := bytes_of_vocabulary_entry(text)):
            decoded[key] = data
    return decoded
