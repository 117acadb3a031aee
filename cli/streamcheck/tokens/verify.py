"""Decides whether recovered tokens can be trusted as what the model generated.

With the wrong tokenizer or with tokens missing, the diff would report healthy text as lost or
extra. It is better to skip the diff and say why.
"""

from collections.abc import Mapping, Sequence
from itertools import islice

from streamcheck.model.message import Message
from streamcheck.model.recovered import RecoveredTokens
from streamcheck.model.stream import ChunkChoice, Stream
from streamcheck.model.tokens import TokenTable
from streamcheck.model.wording import count

NO_IDS = Message(
    "the stream has no token IDs or logprobs: record it with capture --api chat, "
    "which asks for return_token_ids"
)
NO_TOKEN_TEXT = Message("the text of the token IDs is not known: pass --tokenizer NAME|DIR")
_WRONG_TOKEN_TEXT = Message(
    "the recorded tokens do not decode to the text that was sent: "
    "pass the right --tokenizer NAME|DIR"
)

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
    return None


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
            reasoning, content, calls = entry.delta
            text = content or reasoning or "".join(call.arguments for call in calls)
            ending = text.strip()[-8:]
            if len(ending) >= 3 and entry.token_ids and sampled < _MOST_SAMPLES:
                sampled += 1
                found += ending in table.decode(ids[-_TOKENS_SEARCHED - len(entry.token_ids) :])
    return sampled < _FEWEST_SAMPLES or found * 3 >= sampled
