"""Saves gpt-oss's vocabulary, which vLLM's Harmony package has, as a tokenizer for transformers."""

import base64
from pathlib import Path
from typing import Any

_SPECIAL_IDS = range(199_998, 200_019)
"""They follow the ordinary tokens. All later IDs are reserved, and no reply has them."""


def write_tokenizer(folder: str) -> None:
    from openai_harmony import load_harmony_encoding
    from transformers.convert_slow_tokenizer import TikTokenConverter

    harmony, ranks = load_harmony_encoding("HarmonyGptOss"), Path(folder, "ranks.tiktoken")
    with ranks.open("wb") as file:
        for rank in range(_SPECIAL_IDS.start):
            data = bytes(harmony._inner.decode_bytes([rank]))
            file.write(b"%s %d\n" % (base64.b64encode(data), rank))
    converter: Any = TikTokenConverter
    tokenizer = converter(str(ranks), extra_special_tokens=[]).converted()
    tokenizer.add_special_tokens([harmony.decode([each]) for each in _SPECIAL_IDS])
    tokenizer.save(str(Path(folder, "tokenizer.json")))
    config = '{"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|return|>"}'
    Path(folder, "tokenizer_config.json").write_text(config)
    ranks.unlink()
