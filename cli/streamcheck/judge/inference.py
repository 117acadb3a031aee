"""Works out how the server was set up, from the family and the channels used."""

from collections.abc import Sequence
from typing import NamedTuple

from streamcheck.judge.detection import Detected, guess_prompt_ending, written_call
from streamcheck.model.reply import Reply
from streamcheck.model.stream import Stream
from streamcheck_parsers.family import Family
from streamcheck_parsers.setups import Setup, with_roles
from streamcheck_parsers.tags import finder


class Inferred(NamedTuple):
    setup: Setup
    why: str


def infer_setup(
    stream: Stream, replies: Sequence[Reply], detected: Detected, *, of_server: bool = True
) -> Inferred:
    """Take each parser to be on, unless its markup went through to the content untouched."""
    family, why = detected
    if not family:
        return Inferred(Setup(), why)
    if stream.dialect == "completions" and of_server:
        return Inferred(Setup(family), f"{why}; text completions have no parsers")
    generated = stream.generated
    reasoning_off = not any(r.reasoning for r in replies) and any(
        _holds_reasoning(family, stream.prompt, generated, reply.content) for reply in replies
    )
    # vLLM, the one server that sends these IDs, refuses tools unless it has a tool parser.
    has_tool_parser = any(
        reply.calls or reply.finish_reason == "tool_calls" for reply in replies
    ) or (of_server and stream.request.invites_calls and bool(stream.prompt_ids))
    sent = "\n".join(reply.content for reply in replies)
    form = written_call(family, generated)[0] or written_call(family, sent)[0]
    if has_tool_parser or _holds_call(family, sent):
        calls_off = not has_tool_parser
    else:  # No verdict hangs on it then, unless the tokens hold a call that has vanished.
        calls_off = (reasoning_off and not _holds_call(family, generated)) or (
            family.special and bool(form) and _ends_alike(family, generated, sent)
        )
    setup = with_roles(family, not reasoning_off, not calls_off)
    if form and setup.calls:  # The set-up is named after its first format.
        setup = Setup(family, setup.reasoning, tuple(dict.fromkeys([form, *setup.calls])))
    return Inferred(setup, f"{why.replace(' and ', ', ')} and the channels used")


def _ends_alike(family: Family, generated: str, content: str) -> bool:
    """Say whether the content ends as the generated text does, but for its special tokens."""
    bare = finder((*family.tokens, *family.turn_tokens)).sub("", generated).strip()
    return bool(content.strip()) and content.rstrip().endswith(bare[-24:])


def _holds_call(family: Family, text: str) -> bool:
    opens = any(form.open and form.open in text for form in family.calls)
    return opens or written_call(family, text)[0] is not None


def _holds_reasoning(family: Family, prompt: str | None, generated: str, content: str) -> bool:
    if family.closes_reasoning(prompt or ""):
        return False  # A parser lets everything through then.
    start = content.lstrip()
    for form in family.reasoning:
        if form.opener.whole.match(start):
            return True
        # A server with no parser skips special tokens, and leaves the words between them.
        if family.special and form.close in generated and form.close not in content:
            thought = generated.partition(form.close)[0].rpartition(form.open)[2].strip()
            return bool(thought) and thought in content
        if prompt is None:  # It may have opened the reasoning, but prose names markers too.
            opens = form.open in (family.thinking or "") and guess_prompt_ending(family, content)
            if opens or f"\n{form.close}" in content:
                return True
        elif family.opens_reasoning(prompt):
            return form.close in content or (form.close not in generated and bool(content))
    return False
