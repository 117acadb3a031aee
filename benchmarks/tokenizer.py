"""`check --tokenizer` of a long stream, once the tokenizer has been seen."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from benchmarks.commands import CHUNKS, sdk_loop_on
from benchmarks.figures import Figure, paired, python, timed
from benchmarks.long_stream import known_tokens, write_long_recording
from streamcheck_parsers.token_bytes import BYTE_TO_UNICODE

_VOCABULARY_SIZE = 150_000
_TEMPLATE = Path(__file__).parents[1] / "examples" / "new_model.jinja"


def measure() -> Iterator[Figure]:
    with TemporaryDirectory() as folder, patch.dict(os.environ, STREAMCHECK_CACHE=folder):
        long, model = Path(folder, "long.jsonl"), Path(folder, "model")
        write_long_recording(long, CHUNKS, has_token_texts=False)
        # A child's peak memory starts at its parent's size, so this process must stay small.
        python("-m", __name__, model)
        check = timed("-m", "streamcheck", "check", long, "--tokenizer", model, "--fail-unchecked")
        first = check()
        what = "check --tokenizer of 100,000 chunks, run again ÷ the openai SDK's loop"
        figure = paired(what, check, sdk_loop_on(Path(folder)), 0.35, 21)
        yield figure._replace(detail=f"{figure.detail}; the first run took {first:.3g} s")


def write_tokenizer(folder: Path) -> None:
    """Write a tokenizer of Qwen's size that has the stream's tokens, and a chat template."""
    from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

    entries = {token_id: f"unused{token_id}" for token_id in range(_VOCABULARY_SIZE)}
    tokens = known_tokens()
    for token in tokens:
        entries[token["id"]] = "".join(BYTE_TO_UNICODE[byte] for byte in token["text"].encode())
    vocabulary = {entry: token_id for token_id, entry in entries.items()}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token=entries[_VOCABULARY_SIZE - 1]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    added = (token for token in tokens if token.get("added"))
    tokenizer.add_tokens([AddedToken(t["text"], special=t.get("special", False)) for t in added])
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    shutil.copy(_TEMPLATE, folder / "chat_template.jinja")


if __name__ == "__main__":
    write_tokenizer(Path(sys.argv[1]))
