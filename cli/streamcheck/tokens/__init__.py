"""Finds out which tokens the model generated, and what their bytes are.

`recover.py` turns an input into a `Generation` for each choice, from the best source that it has:
token IDs, or else `logprobs.py`. `verify.py` says whether the result can be trusted. With neither,
`rewrite.py` guesses tokens from the deltas, which is enough to replay a parser.

A vocabulary gives the bytes of a token ID. It is a tokenizer (`pretrained.py`), a server's own
endpoints (`server_vocabulary.py`), or word pieces that `tokenizing.py` makes up.
"""
