"""Finds the markup between the turns of a conversation: the prompt's, and the end of a reply."""

from dataclasses import replace
from typing import NamedTuple

from streamcheck.errors import StreamcheckError
from streamcheck.learning.markup import Markup
from streamcheck.learning.probes import (
    ANSWER,
    CONTENT,
    FOLLOW_UP,
    NEXT_QUESTION,
    ONE_CALL,
    QUESTION,
    RESULT,
    USUAL_KEYS,
    VALUE,
    Prober,
    after_question,
)
from streamcheck.learning.template import Render
from streamcheck.model.wording import shorten


class TurnEnd(NamedTuple):
    content_end: str
    """The markup that closes the content, such as `</answer>`."""
    stop_tokens: tuple[str, ...]
    """Empty if nothing ends a turn."""
    is_in_last_turn: bool
    """The template writes the stop token even after the last message."""
    user_start: str
    """What precedes a user's message."""


def first_prober(render: Render) -> Prober:
    """Return a prober whose plain answers the template accepts, with tools if it allows them."""
    with_tools = Prober(render)
    first = with_tools.conversation(ANSWER)
    keys = sorted(first.missing_keys or USUAL_KEYS, key=lambda key: key not in USUAL_KEYS)
    with_keys = (replace(with_tools, required_key=key) for key in keys[: len(USUAL_KEYS)])
    for prober in (with_tools, replace(with_tools, tools=None), *with_keys):
        if CONTENT in prober.turn(ANSWER):
            return prober
    if error := first.error:
        raise StreamcheckError(f"the chat template refuses a conversation: {shorten(error, 200)}")
    raise StreamcheckError(
        "it is not a chat template: it does not write a question and its answer. Pass the "
        "model's chat_template.jinja"
    )


def _around_answer(prober: Prober) -> tuple[str, str, str]:
    """Return what precedes the question, what ends a last answer, and what follows any other."""
    followed = prober.conversation(ANSWER, FOLLOW_UP).text
    before, _, rest = followed.rpartition(QUESTION)
    between = rest.partition(CONTENT)[2].partition(NEXT_QUESTION)[0]
    return before, prober.turn(ANSWER).rpartition(CONTENT)[2], between


def with_trailer(prober: Prober, markup: Markup) -> Prober:
    """Return a prober that leaves out what follows a reply's turn."""
    return replace(prober, trailer=_trailer(prober, markup))


def _trailer(prober: Prober, markup: Markup) -> str:
    """Some templates always add a prompt, or an instruction. That is not part of the reply."""
    before, ending, between = _around_answer(prober)
    if prober.is_history:
        stop = next(iter(markup.words(between)), "")
        return between.partition(stop)[2] if stop else ""
    shared = markup.common_start(ending, between)
    if not (shared.strip() and ending.removeprefix(shared).strip()):
        return ""
    # The trailer and the next question may both open with the marker that starts every turn.
    *earlier, last = markup.words(shared)
    if earlier and last in markup.markers(before)[:2] and last != earlier[-1]:
        shared = shared[: shared.rindex(last)] if shared.endswith(last) else shared
    trailer = ending.removeprefix(shared)
    return trailer if after_question(prober.conversation(None)).endswith(trailer) else ""


def generation_prompt(prober: Prober) -> str:
    """Return what follows the question in a prompt, without a trailer that no reply follows."""
    prompt, trailer = prober.prompt(), prober.trailer
    before, found, after = prompt.partition(trailer or "\0")
    return before + after if found and after.strip() and not prober.is_history else prompt


def find_turn_end(prober: Prober, markup: Markup, eos_token: str) -> TurnEnd:
    _, ending, between = _around_answer(prober)
    content_end, is_in_last_turn = ending, bool(ending.strip())
    if is_in_last_turn:
        stops = markup.words(ending)[-1:]
        # The token that ends the user's turn too is the real stop token, even if an EOS follows it.
        previous = markup.words(ending)[-2:-1]
        if stops == [eos_token] and previous and previous[0] in markup.words(prober.prompt()):
            stops = [*previous, *stops]
        content_end = ending[: ending.rindex(stops[0])]
    else:
        stops = markup.markers(between)[:1]
    # With tools, their definitions could stand between the turns.
    before, _, plain_between = _around_answer(replace(prober, tools=None))
    if not plain_between:
        before, _, plain_between = _around_answer(prober)
    user_start = markup.common_end(before, plain_between)
    if stops and (rest := user_start.rpartition(stops[-1])[2]).strip():
        user_start = rest
    return TurnEnd(
        content_end if content_end.strip() else "",
        tuple(stops),
        is_in_last_turn,
        user_start.lstrip(),
    )


def token_before_result(prober: Prober, markup: Markup) -> str | None:
    """Return the marker that follows a call. It ends the turn, if the template writes no other."""
    call_id = prober.call_id(0, ONE_CALL.calls[0].name)
    result = {"role": "tool", "tool_call_id": call_id, "name": "tool", "content": RESULT}
    followed = after_question(prober.conversation(ONE_CALL, result)).partition(RESULT)[0]
    ending = prober.turn(ONE_CALL).rpartition(VALUE)[2]
    rest = followed.rpartition(VALUE)[2]
    return (
        next(iter(markup.markers(rest[len(ending) :])), None) if rest.startswith(ending) else None
    )
