"""vLLM's step model: what its detokenizer gives the parser with each batch of token IDs.

The IDs of a step are passed on at once. Its text can come later, for two reasons:

- With a stop string, the last few characters are held back until the reply finishes.
- A character that spans several tokens waits for its last one.

The stop token has no text, and nor has a matched stop string or anything after it.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from streamcheck.model.decoded_tokens import FilteredText
from streamcheck.model.generation import Generation
from streamcheck.model.request import Request
from streamcheck.model.schedule import hold_back_for
from streamcheck.model.steps import Steps, StopMatch
from streamcheck_parsers.parser_config import ParserConfig


def make_steps(
    generation: Generation,
    request: Request,
    token_ends: Sequence[int],
    chunks: Sequence[int],
    skip_special_tokens: bool,
) -> Steps:
    """Give each step its text. `token_ends` says how many tokens are done when each step ends."""
    detokenized = detokenize(generation, request, skip_special_tokens)
    stop = find_stop_string(detokenized, request, generation.stop_reason)
    length = len(detokenized.text)
    if stop:
        length = stop.start + (len(stop.text) if request.includes_stop else 0)

    # The extra entry is for the stop token, which adds nothing.
    length_after = [0, *detokenized.ends, len(detokenized.text)]
    text_ends = list(map(length_after.__getitem__, token_ends))
    hold_back = 0 if request.includes_stop else hold_back_for(request.stop_strings)
    if hold_back:
        text_ends = [end - hold_back if end > hold_back else 0 for end in text_ends]
        if generation.finish_reason:  # The last step flushes what was held back.
            text_ends[-1] = length_after[token_ends[-1]]
    past_stop = bisect_right(text_ends, length)
    text_ends[past_stop:] = [length] * (len(text_ends) - past_stop)

    hit_token_limit = _hit_token_limit(generation, request, stop)
    before_stop_token = generation.length_before_stop_token
    text_length = generation.decoded.ends[before_stop_token - 1] if before_stop_token else 0
    return Steps(
        generation=generation,
        request=request,
        skips_special_tokens=skip_special_tokens,
        hold_back=hold_back,
        detokenized=detokenized,
        stop=stop,
        reply_end=min(detokenized.full_offset(length), text_length),
        hit_token_limit=hit_token_limit,
        finish_reason=_engine_finish_reason(generation.finish_reason, hit_token_limit),
        chunks=chunks,
        token_ends=token_ends,
        parser_text=detokenized.text,
        text_ends=text_ends,
    )


def detokenize(generation: Generation, request: Request, skip_special_tokens: bool) -> FilteredText:
    """Return the text of the tokens. The stop token counts only if the request includes stops."""
    decoded = generation.decoded
    count = len(decoded.ids) if request.includes_stop else generation.length_before_stop_token
    return decoded.filtered(count, decoded.special_positions if skip_special_tokens else ())


def find_stop_string(
    detokenized: FilteredText, request: Request, stop_reason: str | int | None
) -> StopMatch | None:
    """Return the stop string that is complete first. If the server named one, only that counts."""
    stops = [stop_reason] if stop_reason and isinstance(stop_reason, str) else request.stop_strings
    # A stop string that ends within the first `min_tokens` tokens is ignored.
    unchecked = detokenized.length_after(max(request.number("min_tokens") or 0, 0))
    matches = [
        StopMatch(stop, start, bisect_left(detokenized.ends, start + len(stop)) + 1)
        for stop in stops
        if (start := detokenized.text.find(stop, max(unchecked - len(stop) + 1, 0))) >= 0
    ]
    return min(matches, key=lambda match: match.start + len(match.text), default=None)


def server_skips_special_tokens(request: Request, config: ParserConfig) -> bool:
    """Say what `skip_special_tokens` was on the server.

    It is on by default, but vLLM's parsers turn it off when they need to see their markers.
    """
    for_calls = config.calls and request.allows_calls
    for_reasoning = config.reasoning and config.family and config.family.markers_are_special
    return not (request.is_set("skip_special_tokens", False) or for_calls or for_reasoning)


def _hit_token_limit(generation: Generation, request: Request, stop: StopMatch | None) -> bool:
    """Count the tokens too, because a server may report "tool_calls" where "length" is due."""
    if generation.finish_reason == "length":
        return True
    limit = request.max_tokens
    return bool(
        limit and len(generation.token_ids) >= limit and not (stop or generation.stop_token)
    )


def _engine_finish_reason(reported: str | None, hit_token_limit: bool) -> str | None:
    """The engine knows nothing of tool calls. The API server renames its "stop" afterwards."""
    if reported and hit_token_limit:
        return "length"
    return "stop" if reported == "tool_calls" else reported
