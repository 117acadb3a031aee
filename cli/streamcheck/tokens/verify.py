"""Decides whether recovered tokens can be trusted as what the model generated.

With the wrong tokenizer or with tokens missing, the diff would report healthy text as lost or
extra. It is better to skip the diff and say why.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import islice

from streamcheck.model.message import Message
from streamcheck.model.recovered import RecoveredTokens
from streamcheck.model.stream import ChunkChoice, Stream
from streamcheck.model.tokens import TokenTable
from streamcheck.model.wording import count
from streamcheck_parsers.boundary import Delta

NO_IDS = Message(
    "the stream has no token IDs or logprobs: record it with capture --api chat, "
    "which asks for return_token_ids"
)
NO_TOKEN_TEXT = Message("the text of the token IDs is not known: pass --tokenizer NAME|DIR")
_WRONG_TOKEN_TEXT = Message(
    "the recorded tokens do not decode to the text that was sent: "
    "pass the right --tokenizer NAME|DIR"
)
DROPPED_CHUNKS = Message(
    "the chunks with an empty delta are missing, and their token IDs with them, as happens behind "
    "a gateway such as LiteLLM: capture from the server itself"
)

_WORD = re.compile(r"(?<!\\)\b\w{3,}")
_MOST_SAMPLES = 200
_FEWEST_SAMPLES = 4
_TOKENS_SEARCHED = 128


def find_problem(
    tokens: RecoveredTokens, by_choice: Mapping[int, Sequence[ChunkChoice]], stream: Stream | None
) -> Message | None:
    """Return why the tokens cannot be trusted, or None if they can."""
    if not tokens.count:
        return NO_IDS
    if any(token.data is None for token in tokens.distinct):
        return NO_TOKEN_TEXT
    if not tokens_match_deltas(by_choice, tokens.table):
        return _WRONG_TOKEN_TEXT
    if stream and (chunk := stream.first_unreadable):
        return Message(
            f"chunk {chunk.number} cannot be read, so tokens are missing: capture it again"
        )
    missing = (stream.completion_tokens or 0) - tokens.count if stream else 0
    if missing > 0 and tokens.origin.has_recorded_ids:
        return Message(
            f"the usage counts {count(missing, 'token')} more than the stream has IDs for"
        )
    if stream and may_lack_chunks(stream) and _lacks_markers(tokens, by_choice):
        return DROPPED_CHUNKS
    return None


def may_lack_chunks(stream: Stream) -> bool:
    """Say whether a gateway may have dropped the chunks that had token IDs but an empty delta.

    That is ruled out by one such chunk, by a usage that agrees with the IDs, or by the prompt's
    IDs, which come in such a chunk too.
    """
    id_count = sum(map(len, stream.chunk_ids.values()))
    if not id_count or stream.completion_tokens == id_count or stream.prompt_ids:
        return False
    entries = (entry for entries in stream.by_choice.values() for entry in entries)
    return not any(e.token_ids and not (any(e.delta) or e.finish_reason) for e in entries)


def _lacks_markers(tokens: RecoveredTokens, by_choice: Mapping[int, Sequence[ChunkChoice]]) -> bool:
    """Say whether a parser acted on markers, although there is none among the tokens."""
    deltas = [entry.delta for entries in by_choice.values() for entry in entries]
    was_parsed = any(delta.tool_calls for delta in deltas) or (
        any(delta.reasoning for delta in deltas) and any(delta.content for delta in deltas)
    )
    ids = (
        i for each in tokens.generations for i in each.token_ids[: each.length_before_stop_token]
    )
    return was_parsed and not any(tokens.table[i].added for i in ids)


def tokens_match_deltas(by_choice: Mapping[int, Sequence[ChunkChoice]], table: TokenTable) -> bool:
    """Tell a wrong tokenizer from a broken stream, by looking for the deltas in their tokens.

    Even a broken parser mostly sends text that was recently generated, while the wrong tokenizer
    almost never gives that text. So it is enough that a third of the sampled deltas are found.
    """
    found = sampled = 0
    for entries in by_choice.values():
        ids: list[int] = []
        for entry in islice(entries, 4 * _MOST_SAMPLES):
            ids += entry.token_ids or ()
            if entry.token_ids and sampled < _MOST_SAMPLES and (samples := _samples(entry.delta)):
                recent = table.decode(ids[-_TOKENS_SEARCHED - len(entry.token_ids) :])
                sampled += 1
                found += any(sample in recent for sample in samples)
    return sampled < _FEWEST_SAMPLES or found * 3 >= sampled


def _samples(delta: Delta) -> list[str]:
    """Return pieces of a delta, of which the model should have generated at least one."""
    if ending := (delta.content or delta.reasoning).strip()[-8:]:
        return [ending] if len(ending) >= 3 else []
    # A parser may have built the JSON from tags. Then only its words are the model's own.
    return _WORD.findall("".join(call.arguments for call in delta.tool_calls)[-200:])
