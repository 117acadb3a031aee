"""Tells a wrong tokenizer from a broken stream: under the wrong one, everything would look lost."""

from itertools import islice

from streamcheck.model.stream import Stream

_PROBES = 200
_ENOUGH = 4
_TOKENS_BACK = 128


def tokens_fit(stream: Stream) -> bool:
    """Say whether the deltas' words are, at least now and then, in the tokens sent with them."""
    found = tried = 0
    for parts in stream.choices.values():
        ids: list[int] = []
        for part in islice(parts, 4 * _PROBES):
            ids += part.token_ids or ()
            reasoning, content, calls = part.delta
            words = (content or reasoning or "".join(call.arguments for call in calls)).strip()[-8:]
            if len(words) >= 3 and part.token_ids and tried < _PROBES:
                tried += 1
                found += words in stream.tokens.decode(ids[-_TOKENS_BACK - len(part.token_ids) :])
    return tried < _ENOUGH or found * 3 >= tried
