"""Recovers the generated tokens from a stream's logprobs, which give their text but no IDs."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from streamcheck.detect.family import Clues, detect_family
from streamcheck.model.generation import TokenOrigin
from streamcheck.model.stream import ChunkChoice, Stream
from streamcheck.tokens.assigning import AssignedTokens, text_sent_in
from streamcheck.tokens.pieces import decode_pieces
from streamcheck.tokens.tokenizing import Tokenizer
from streamcheck_parsers.family_table import FamilyTable

_SHAPE_OF_MARKER = re.compile(r"<\S{3,}>|\[[^\sa-z0-9]\S+\]")
_REPLACEMENT = "\ufffd".encode()


def tokens_from_logprobs(stream: Stream, families: FamilyTable) -> AssignedTokens | None:
    """Give an ID to each token that the logprobs name. Return None if there are no logprobs.

    Servers leave some tokens out of their logprobs, so the result counts how many are missing.
    """
    entries = [entry for sent in stream.by_choice.values() for entry in sent]
    if not any(entry.logprobs for entry in entries):
        return None

    def listed(entry: ChunkChoice) -> list[bytes]:
        return [t.data or stream.token_table[t.id].data or b"" for t in entry.logprobs or ()]

    sent_text = text_sent_in(stream)
    texts = {data: data.decode(errors="replace") for entry in entries for data in listed(entry)}
    true_bytes = {data: data for data in texts} | decode_pieces(texts, sent_text, families)
    all_tokens = [true_bytes[data] for entry in entries for data in listed(entry)]

    text = b"".join(all_tokens).decode(errors="replace")
    clues = Clues(families, text, prompt=stream.prompt.text or "", model=stream.model or "")
    # Logprobs do not say which tokens are special. Treat a token as special if it looks like a
    # marker, is in no known family, and was never sent.
    special = [
        token
        for token in texts.values()
        if _SHAPE_OF_MARKER.fullmatch(token)
        if token not in families.marker_tokens and token not in sent_text
    ]
    family = detect_family(clues).family
    tokenizer = Tokenizer(family, families, stream.tokenizer, stream.token_table, special)

    def with_ids(entry: ChunkChoice) -> ChunkChoice:
        usable = _usable(map(true_bytes.__getitem__, listed(entry)))
        ids = tuple(token_id for data in usable for token_id in tokenizer.ids_of_token(data))
        return replace(entry, token_ids=ids)

    by_choice = {choice: list(map(with_ids, sent)) for choice, sent in stream.by_choice.items()}
    prompt = tokenizer.encode_prompt(stream.prompt.text)
    usage = stream.completion_tokens
    missing = None if usage is None else max(usage, len(all_tokens)) - len(_usable(all_tokens))
    return AssignedTokens(by_choice, tokenizer.table, prompt, TokenOrigin.LOGPROBS, missing)


def _usable(tokens: Iterable[bytes]) -> list[bytes]:
    """Leave out the tokens whose bytes the server replaced with U+FFFD, or did not give."""
    return [data for data in tokens if data and _REPLACEMENT not in data]
