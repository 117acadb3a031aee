"""Sets the weights of a one-layer model that has a reply for each of several questions.

Each question is one token. As in `gguf_model.py`, the last token selects the tokens that may follow
it, but here those are the ones that follow it in any reply. The attention head, whose queries are
zero, takes the mean over the whole context. That adds a little to the tokens of the question's own
reply, most to its earliest, and takes some away from a token each time it has been generated.
"""

from itertools import pairwise

import numpy as np

WIDTH = 512
HALF = WIDTH // 2
"""The first half holds the last token, and the second half what the attention head adds."""


def weights_for(tokens, replies):
    """`replies` has the tokens of each question's reply, of which the last ends the turn."""
    used = list(dict.fromkeys(t for question, reply in replies.items() for t in (question, *reply)))
    dimension = {token: n for n, token in enumerate(used, 1)}
    assert len(used) < HALF
    embedding, output = np.zeros((2, len(tokens), WIDTH), np.float32)
    values = np.zeros((WIDTH, WIDTH), np.float32)
    for n, token in enumerate(tokens):
        embedding[n, dimension.get(token, 0)] = 1
    for question, reply in replies.items():
        for last, token in pairwise([None, *reply]):
            own = HALF + dimension[token]
            output[tokens.index(token), [dimension.get(last, 0), own]] = 10
            values[own, dimension[question]] = 4 - reply.index(token) / len(reply) / 4
            values[own, dimension[token]] = -1
        # The end of the turn wins over a token that has come as often as the last one should.
        end = dimension[reply[-1]]
        values[HALF + end, [dimension[question], end]] = 4.4 - reply.count(reply[-2]), 0
    return {
        "token_embd": embedding,
        "output": output,
        "attn_v": values / np.float32(np.sqrt(WIDTH)),
        "attn_output": np.eye(WIDTH, dtype=np.float32),
    }
