"""Reads the chat template and the added tokens from the metadata at the start of a GGUF file."""

import mmap
import struct
from pathlib import Path
from typing import Any

from streamcheck.errors import StreamcheckError
from streamcheck.learning.template import ChatTemplate

MAGIC = b"GGUF"
_STRING, _ARRAY = 8, 9
_NUMBER_FORMATS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}
_IS_SPECIAL_BY_TOKEN_TYPE = {3: True, 4: False}
"""The types of llama.cpp's control tokens and user-defined tokens. No other type is added."""
_MAX_ITEMS = 1 << 22
_LENGTH = struct.Struct("<Q")


def read_gguf(path: Path) -> ChatTemplate:
    """The file is mapped, so that the weights after the metadata are never read."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            values = _Cursor(data).metadata()
        tokens = values.get("tokenizer.ggml.tokens", [])
        types = values.get("tokenizer.ggml.token_type", [])
        added = {
            token.decode(errors="replace"): _IS_SPECIAL_BY_TOKEN_TYPE[kind]
            for token, kind in zip(tokens, types, strict=False)
            if kind in _IS_SPECIAL_BY_TOKEN_TYPE
        }
        ids = (values.get(f"tokenizer.ggml.{name}_token_id") for name in ("bos", "eos"))
        bos, eos = (
            tokens[n].decode(errors="replace") if n in range(len(tokens)) else None for n in ids
        )
        key = "tokenizer.chat_template"
        text = values.get(f"{key}.tool_use", values.get(key, b"")).decode(errors="replace")
    except OSError as error:
        raise StreamcheckError(f"cannot read {path.name}: {error.strerror}") from error
    except (struct.error, ValueError, KeyError, TypeError, AttributeError) as error:
        raise StreamcheckError(
            "the GGUF file is truncated or damaged: download it again"
        ) from error
    return ChatTemplate(text, bos, eos, added if tokens else None)


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self._data, self._at = data, len(MAGIC)

    def metadata(self) -> dict[str, Any]:
        version, _tensor_count, value_count = self._unpack("IQQ")
        if version not in (2, 3):
            raise StreamcheckError(
                "only little-endian GGUF files of version 2 or 3 can be read: pass the model's "
                "chat template in its place"
            )
        return {
            self._string().decode(): self._value(*self._unpack("I"))
            for _ in range(_checked_count(value_count))
        }

    def _unpack(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f"<{layout}", self._data, self._at)
        self._at += struct.calcsize(f"<{layout}")
        return values

    def _string(self) -> bytes:
        start = self._at + _LENGTH.size
        self._at = start + _LENGTH.unpack_from(self._data, self._at)[0]
        if self._at > len(self._data):
            raise ValueError("a string runs past the end of the file")
        return self._data[start : self._at]

    def _value(self, kind: int) -> Any:
        if kind == _STRING:
            return self._string()
        if kind != _ARRAY:
            return self._unpack(_NUMBER_FORMATS[kind])[0]
        item_kind, length = self._unpack("IQ")
        if item_kind == _STRING:
            return [self._string() for _ in range(_checked_count(length))]
        return self._unpack(f"{_checked_count(length)}{_NUMBER_FORMATS[item_kind]}")


def _checked_count(count: int) -> int:
    if count > _MAX_ITEMS:
        raise ValueError("no model has that many")
    return count
