"""Works out how the server was set up, from the markers, the channels used and the model's name."""

from collections.abc import Sequence
from typing import NamedTuple

from streamcheck.model.reply import Reply
from streamcheck.model.stream import Stream
from streamcheck_parsers.families import FAMILIES
from streamcheck_parsers.family import Family
from streamcheck_parsers.setups import Setup


class Inferred(NamedTuple):
    setup: Setup
    why: str


def infer_family(stream: Stream, replies: Sequence[Reply]) -> tuple[Family | None, str]:
    ids = list(stream.output_ids())
    text = stream.tokens.decode(ids) + "".join(r.reasoning + r.content for r in replies)
    for family in FAMILIES:
        if marker := next((marker for marker in family.markers if marker in text), None):
            return family, f"{marker} in the reply"
    for family in FAMILIES:
        turn = family.last_turn(stream.prompt or "")
        if marker := next((marker for marker in family.markers if marker in turn), None):
            return family, f"{marker} in the prompt"
    # Weaker signs count only if the reply has no markers of some other family.
    if not any(stream.tokens[token_id].added for token_id in set(ids[:-1]) - set(ids[-1:])):
        added = {token.text for token in stream.tokens.by_id.values() if token.added}
        for family in FAMILIES:
            if any(word in (stream.model or "").lower() for word in family.model_names):
                return family, "the model's name"
            if added.issuperset(family.markers):
                return family, "the tokenizer's markers"
    return None, "the absence of known markers"


def infer_setup(stream: Stream, replies: Sequence[Reply], *, of_server: bool = True) -> Inferred:
    """Take each parser to be on, unless its markup went through to the content untouched."""
    family, why = infer_family(stream, replies)
    if not family:
        return Inferred(Setup(), why)
    reasoning, calls = family.reasoning, family.calls

    def holds_reasoning(reply: Reply) -> bool:
        if family.closes_reasoning(stream.prompt or ""):
            return False  # A parser lets everything through then.
        if reply.content.lstrip().startswith(reasoning.open):
            return True
        if stream.prompt is None:  # It may have opened the reasoning, but prose names markers too.
            return f"\n{reasoning.close}" in reply.content
        never_closed = reasoning.close not in stream.tokens.decode(stream.output_ids())
        return family.opens_reasoning(stream.prompt) and (
            reasoning.close in reply.content or (never_closed and bool(reply.content))
        )

    reasoning_off = not any(r.reasoning for r in replies) and any(map(holds_reasoning, replies))
    # vLLM, the one server that sends these IDs, refuses tools unless it has a tool parser.
    has_tool_parser = any(
        reply.calls or reply.finish_reason == "tool_calls" for reply in replies
    ) or (of_server and stream.request.invites_calls and bool(stream.prompt_ids))
    why += " and the channels used"
    if has_tool_parser or any(calls.open in reply.content for reply in replies):
        calls_off = not has_tool_parser
    else:  # No verdict hangs on it then, unless the tokens hold a call that has vanished.
        vanished = calls.open in stream.tokens.decode(stream.output_ids())
        calls_off = reasoning_off and not vanished
    setup = Setup(family, None if reasoning_off else reasoning, None if calls_off else calls)
    return Inferred(setup, why)
