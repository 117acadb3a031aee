"""Writes a GGUF model that generates a given list of tokens, whatever its prompt says.

It is a GPT-2 whose one layer is all zeros, so its output depends only on the position. The
embedding of each position holds the bits of the next token's ID, and the output matrix has the bits
of every ID. The right token then has the highest logit.
"""

from collections.abc import Sequence
from pathlib import Path

import gguf
import numpy as np

from streamcheck_parsers.boundary import Token

_BITS = 16
_WIDTH = 2 * _BITS
"""Each bit is there twice, with both signs, so that the layer norm changes nothing."""
MAX_VOCABULARY = 1 << _BITS


def write_model(
    path: Path,
    *,
    start: Token,
    end: Token,
    added: Sequence[Token] = (),
    reply: Sequence[Token] = (),
    prompt_length: int = 1,
) -> None:
    """The reply follows a prompt of that many tokens. If its last token is `added`, it ends a turn.

    A prompt is tokenized into the `added` tokens and single bytes.
    """
    letters = gguf.vocab.bytes_to_unicode()

    def spelling(token: Token) -> str:
        return token.text if token.added else "".join(letters[byte] for byte in token.data or b"")

    # A tokenizer must have one merge, and this one never applies to a prompt.
    merged = letters[0xFE] + letters[0xFF]
    kinds = dict.fromkeys([*letters.values(), merged], gguf.TokenType.NORMAL)
    for token in (*reply, *added, start, end):
        kind = gguf.TokenType.CONTROL if token.special else gguf.TokenType.USER_DEFINED
        kinds[spelling(token)] = kind if token.added else gguf.TokenType.NORMAL
    ids = {text: token_id for token_id, text in enumerate(kinds)}
    script = [ids[spelling(end)]] * (prompt_length + len(reply) + 256)
    script[prompt_length - 1 : prompt_length - 1 + len(reply)] = (ids[spelling(t)] for t in reply)

    writer = gguf.GGUFWriter(path, "gpt2")
    writer.add_context_length(len(script))
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_eps(1e-5)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(list(kinds))
    writer.add_token_types(list(kinds.values()))
    writer.add_token_merges([" ".join(merged)])
    writer.add_add_bos_token(False)
    writer.add_bos_token_id(ids[spelling(start)])
    writer.add_eos_token_id(ids[spelling(end)])
    if reply and reply[-1].added:
        writer.add_eot_token_id(ids[spelling(reply[-1])])
    codes = _codes(len(ids))
    tensors = {
        "token_embd.weight": np.zeros_like(codes),
        "position_embd.weight": codes[script],
        "output.weight": 10 * codes,
    }
    for norm in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        tensors[f"{norm}.weight"] = np.ones(_WIDTH, np.float32)
        tensors[f"{norm}.bias"] = np.zeros(_WIDTH, np.float32)
    for part in ("attn_qkv", "attn_output", "ffn_up", "ffn_down"):
        rows = 3 * _WIDTH if part == "attn_qkv" else _WIDTH
        tensors[f"blk.0.{part}.weight"] = np.zeros((rows, _WIDTH), np.float32)
        tensors[f"blk.0.{part}.bias"] = np.zeros(rows, np.float32)
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _codes(count: int) -> "np.typing.NDArray[np.float32]":
    signs = (np.arange(count)[:, None] >> np.arange(_BITS) & 1) * 2 - 1
    return np.hstack([signs, -signs]).astype(np.float32)
