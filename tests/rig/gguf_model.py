"""A GGUF model that always gives one reply, with weights that are set and not trained.

Its one layer is all zeros, so the next token depends on the last alone. Each token of the reply has
a dimension of its own, which the output matrix maps to the token after it. All other tokens share
dimension 0, which starts the reply. So no token may occur twice in it.
"""

from itertools import chain
from pathlib import Path

import gguf
import numpy as np

from tests.rig.gguf_questions import weights_for
from tests.rig.probe_replies import IN_PIECES
from tests.streams import MARKERS

HERE = Path(__file__).parent
SPECIAL = [b"<|im_start|>", b"<|im_end|>"]
_MARKERS = [marker.encode() for marker in MARKERS]
WIDTH = 64

CRAB = "🦀".encode()
THOUGHT = [b"<think>", b"\nAsk", b" a", b" " + CRAB[:2], CRAB[2:], b" first", b".\n", b"</think>"]
REPLIES = {
    "answer": [*THOUGHT, b"\n\n", b"It", b" is", b" at", b" noon", b"!"],
    "call": [
        *THOUGHT,
        *(b"\n\n", b"<tool_call>", b'\n{"', b"name", b'": "get', b"_tide", b'", "', b"arguments"),
        *(b'": {"', b"port", b'": "', b"Brest", b'"}}\n', b"</tool_call>"),
    ],
}


def write_named_model(folder, name):
    """The name is a key of `REPLIES`, or "probes" for the model that answers `doctor`."""
    path = folder / f"{name}.gguf"
    if name in REPLIES:
        return write_model(path, REPLIES[name])
    replies = {
        question.encode(): [*(piece.encode() for piece in reply.split("¦")), SPECIAL[1]]
        for question, [reply, *_] in IN_PIECES.items()
    }
    tokens = _vocabulary(chain(replies, *replies.values()))
    return _write(path, tokens, weights_for(tokens, replies), whole_tokens=replies)


def write_model(path, reply):
    tokens = _vocabulary(reply)
    embedding, output = np.zeros((2, len(tokens), WIDTH), np.float32)
    embedding[:, 0] = 1
    for place, token in enumerate([*reply, SPECIAL[1]]):
        output[tokens.index(token), place] = 10
        embedding[tokens.index(token)] = np.eye(WIDTH)[(place + 1) % (len(reply) + 1)]
    return _write(path, tokens, {"token_embd": embedding, "output": output})


def _vocabulary(own_tokens):
    single_bytes = [bytes([byte]) for byte in range(256)]
    return list(dict.fromkeys([*SPECIAL, *_MARKERS, *single_bytes, b"is", *own_tokens]))


def _write(path, tokens, weights, whole_tokens=()):
    """The layer's weights that are not given are zeros. `whole_tokens` are found in a prompt."""
    width = weights["token_embd"].shape[1]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(4096)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)

    letters = gguf.vocab.bytes_to_unicode()
    kinds = dict.fromkeys(SPECIAL, gguf.TokenType.CONTROL)
    kinds |= dict.fromkeys([*_MARKERS, *whole_tokens], gguf.TokenType.USER_DEFINED)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(
        [t.decode() if t in whole_tokens else "".join(letters[b] for b in t) for t in tokens]
    )
    writer.add_token_types([kinds.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_token_merges(["i s"])  # There has to be one.
    writer.add_bos_token_id(0)
    writer.add_add_bos_token(False)
    writer.add_eos_token_id(1)
    writer.add_chat_template((HERE / "gguf_template.jinja").read_text())

    for name in ("token_embd", "output"):
        writer.add_tensor(f"{name}.weight", weights[name])
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        zeros = np.zeros((width, width), np.float32)
        writer.add_tensor(f"blk.0.{name}.weight", weights.get(name, zeros))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
