"""Gives each step its text: detokenizes, finds the stop string, and holds text back.

A matched stop string has no text, and nor has anything after it. Nor has the stop token, unless
the request or the engine keeps it.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from msgspec.structs import replace

from streamcheck.model.decoded_tokens import FilteredText
from streamcheck.model.generation import Generation
from streamcheck.model.request import Request
from streamcheck.model.schedule import hold_back_for
from streamcheck.model.steps import Steps, StopMatch
from streamcheck.steps.step_model import StepModel
from streamcheck_parsers.boundary import Detokenizer


def without_steps(
    generation: Generation, request: Request, model: StepModel, detokenizer: Detokenizer
) -> Steps:
    """Work out all that does not depend on the steps' sizes. `divide` then adds the steps."""
    detokenized = detokenize(generation, request, detokenizer)
    stop = find_stop_string(detokenized, request, generation.stop_reason)
    holds_back = model.holds_text_back and not request.includes_stop
    hit_token_limit = _hit_token_limit(generation, request, stop)
    before_stop_token = generation.length_before_stop_token
    text_length = generation.decoded.ends[before_stop_token - 1] if before_stop_token else 0
    length = _length_up_to_stop(detokenized, stop, request)
    return Steps(
        generation=generation,
        request=request,
        skips_special_tokens=detokenizer.skips_special_tokens,
        hold_back=hold_back_for(request.stop_strings) if holds_back else 0,
        detokenized=detokenized,
        stop=stop,
        reply_end=min(detokenized.full_offset(length), text_length),
        hit_token_limit=hit_token_limit,
        finish_reason=_engine_finish_reason(generation.finish_reason, hit_token_limit),
        chunks=(),
        token_ends=(),
        parser_text=detokenized.text,
        text_ends=(),
    )


def divide(
    reply: Steps, token_ends: Sequence[int], chunks: Sequence[int], model: StepModel
) -> Steps:
    """`token_ends` says how many tokens are done when each step ends."""
    text_ends = model.text_ends(reply.generation, reply.detokenized, token_ends)
    if hold_back := reply.hold_back:
        whole_length = text_ends[-1]
        text_ends = [end - hold_back if end > hold_back else 0 for end in text_ends]
        if reply.generation.finish_reason:  # The last step flushes what was held back.
            text_ends[-1] = whole_length
    length = _length_up_to_stop(reply.detokenized, reply.stop, reply.request)
    past_stop = bisect_right(text_ends, length)
    text_ends[past_stop:] = [length] * (len(text_ends) - past_stop)
    return replace(reply, chunks=chunks, token_ends=token_ends, text_ends=text_ends)


def _length_up_to_stop(detokenized: FilteredText, stop: StopMatch | None, request: Request) -> int:
    if not stop:
        return len(detokenized.text)
    return stop.start + (len(stop.text) if request.includes_stop else 0)


def detokenize(generation: Generation, request: Request, detokenizer: Detokenizer) -> FilteredText:
    """Return the text of the tokens, without those that the detokenizer leaves out."""
    decoded, stop_token = generation.decoded, generation.stop_token
    keeps_stop_token = request.includes_stop or (
        stop_token and stop_token.text in detokenizer.kept_stop_tokens
    )
    count = len(decoded.ids) if keeps_stop_token else generation.length_before_stop_token
    special = decoded.special_positions if detokenizer.skips_special_tokens else ()
    skipped = [at for at in special if decoded.texts[at] not in detokenizer.kept_markers]
    return decoded.filtered(count, skipped)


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
