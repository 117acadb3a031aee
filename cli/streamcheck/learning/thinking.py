"""Finds how a template is given reasoning, how it writes that, and how thinking is switched."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from streamcheck.learning.markup import Markup, leading_space, without_end, without_start
from streamcheck.learning.probes import (
    ANSWER,
    CONTENT,
    FOLLOW_UP,
    NAME,
    ONE_CALL,
    REASONING,
    THINKING_PARTS,
    THOUGHTS_BLOCKS,
    USUAL_KEYS,
    Prober,
    Reply,
    after_question,
)
from streamcheck.learning.template import ChatTemplate, NotLearned

_OTHER_USES = re.compile(r"name|role|content|recipient|channel|prefix|(.*_)?(ids?|calls?|tools?)")
"""Keys that a template may write into a turn, and that are surely not its reasoning."""
_USUAL_VARIABLES = ("enable_thinking", "thinking", "thinking_mode", "reasoning_effort")
_ABOUT_THINKING = re.compile("think|reason|thought", re.IGNORECASE)
_NEGATED = re.compile(r"^no|disable|skip|without", re.IGNORECASE)
_WORDS_FOR_ON_AND_OFF = (
    ("enabled", "disabled"),
    ("on", "off"),
    ("thinking", "chat"),
    ("high", "no_think"),
    ("high", "none"),
    ("high", "low"),
)
_MAX_CANDIDATES = 24
WITH_ANSWER = ANSWER._replace(reasoning=REASONING)
WITH_CALL = ONE_CALL._replace(reasoning=REASONING)


class Switch(NamedTuple):
    """The `chat_template_kwargs` that turn thinking on and off. Both may be empty."""

    on: Mapping[str, object]
    off: Mapping[str, object]


class Thinking(NamedTuple):
    """How reasoning is written, and where the assistant's turn starts."""

    header: str
    """What stands between the question and everything that the model may write."""
    start: str = ""
    end: str = ""
    """Both are empty if there is no reasoning."""
    evidence: str = ""
    """Where the markers were found, if the template writes no reasoning from a message."""


def find_switch_and_key(prober: Prober, source: str) -> tuple[Prober, Switch]:
    """Return the switch, and a prober with thinking on and the key that the template reads."""
    variables = prober.conversation(None, prompt=True).missing_variables or _USUAL_VARIABLES
    variables = variables[: 10 * _MAX_CANDIDATES]
    named = [name for name in variables if _ABOUT_THINKING.search(name)]
    others = [name for name in variables if name not in named and _is_only_read(name, source)]
    switch = _best_switch(prober, named, source)
    found = _with_reasoning_key(replace(prober, kwargs=switch.on))
    if not switch.on:  # A switch may have any name, but then it must be seen to matter.
        for candidate, _ in _switches(prober, others[:_MAX_CANDIDATES], source):
            for each in (candidate, Switch(candidate.off, candidate.on)):
                on = replace(found or prober, kwargs=each.on)
                keyed = on if found else _with_reasoning_key(on)
                if keyed and _thinks(keyed) and not _thinks(replace(keyed, kwargs=each.off)):
                    return keyed, each
    return found or replace(prober, kwargs=switch.on), switch


def _is_only_read(name: str, source: str) -> bool:
    """A variable that the template sets without reading it first is its own, and not an option."""
    assignment = re.search(rf"set\s+{re.escape(name)}\s*=([^%]*)", source)
    return not assignment or name in assignment[1] or f"{name} is " in source


def _best_switch(prober: Prober, variables: Sequence[str], source: str) -> Switch:
    """Prefer a switch that changes the prompt's end to one that changes only its system message."""
    best = Switch({}, {})
    for switch, changes_end in _switches(prober, variables[:_MAX_CANDIDATES], source):
        if changes_end:
            return switch
        best = best if best.on else switch
    return best


def _switches(
    prober: Prober, variables: Sequence[str], source: str
) -> Iterator[tuple[Switch, bool]]:
    """Yield each pair of values that changes the prompt, and whether it changes its end."""
    for name in variables:
        for on, off in _values_for(name, source):
            renders = [
                replace(prober, kwargs={name: v}).conversation(None, prompt=True) for v in (on, off)
            ]
            first, second = renders
            if first.error or second.error or first.text == second.text:
                continue
            changes_end = after_question(first) != after_question(second)
            is_only_printed = first.text.replace(str(on), "") == second.text.replace(str(off), "")
            if changes_end or (isinstance(on, bool) and not is_only_printed):
                yield Switch({name: on}, {name: off}), changes_end


def _values_for(name: str, source: str) -> Iterator[tuple[object, object]]:
    if "budget" in name:
        yield -1, 0
    yield (False, True) if _NEGATED.search(name) else (True, False)
    if _ABOUT_THINKING.search(name):
        for on, off in _WORDS_FOR_ON_AND_OFF:
            if not source or off in source:
                yield on, off
    for word in re.findall(rf"""\b{re.escape(name)}\s*[!=]=\s*["'](\w+)["']""", source)[:4]:
        is_off = _NEGATED.search(word) or word in (off for _, off in _WORDS_FOR_ON_AND_OFF)
        yield ("default", word) if is_off else (word, "default")


def _thinks(prober: Prober) -> bool:
    """Say whether a reply with reasoning continues this prober's prompt."""
    turns = (prober.turn(reply) for reply in (WITH_ANSWER, WITH_CALL))
    prompt = prober.prompt()
    return any(REASONING in turn and without_start(turn, prompt) for turn in turns)


def _with_reasoning_key(prober: Prober) -> Prober | None:
    read = [key for r in (ANSWER, ONE_CALL) for key in prober.conversation(r).missing_keys]
    others = [key for key in read if key not in USUAL_KEYS and not _OTHER_USES.fullmatch(key)]
    others.sort(key=lambda key: not _ABOUT_THINKING.search(key))
    # A server does not say which keys were read, and drops those that it does not know.
    usual = [key for key in USUAL_KEYS if key in read or not read]
    keys = [
        *filter(None, [prober.required_key]),
        *usual,
        *dict.fromkeys(others),
        THINKING_PARTS,
        THOUGHTS_BLOCKS,
    ]
    for key in keys[: 2 * _MAX_CANDIDATES]:
        keyed = replace(prober, reasoning_key=key)
        for reply, next_part in ((WITH_ANSWER, CONTENT), (WITH_CALL, NAME)):
            before, found, after = keyed.turn(reply).partition(REASONING)
            was_printed_whole = "type'" in before or 'type"' in before
            if found and next_part in after and not was_printed_whole:
                return keyed
    return None


def find_markers(
    prober: Prober, prompts: Sequence[str], markup: Markup, template: ChatTemplate
) -> Thinking:
    """`prompts` are the prompt's ends with thinking on and off."""
    with_answer, with_call = prober.turn(WITH_ANSWER), prober.turn(WITH_CALL)
    plain, call = prober.turn(ANSWER), prober.turn(ONE_CALL)
    turns = [turn for turn in (plain, call, with_answer, with_call) if turn]
    header = markup.common_start(prompts[0], *turns)
    if not prober.reasoning_key and prompts[1].startswith(header[: len(header) // 2]):
        header = markup.common_start(header, prompts[1])
    on, off = (after_header(prompt, header, markup) for prompt in prompts)
    before_plain = plain.removeprefix(header).partition(CONTENT)[0]
    if not prober.reasoning_key:
        return _from_prompts(prober, header, on, off, markup, template)

    turn = with_answer if REASONING in with_answer else with_call
    start, _, after = turn.removeprefix(header).partition(REASONING)
    before_call = with_call.partition(REASONING)[2].partition(NAME)[0]
    if turn is with_call:
        plain_call = call.removeprefix(header).partition(NAME)[0]
        end = _end_before_call(before_call, plain_call, markup)
    else:
        end = _end_before_answer(
            start or on or header, after.partition(CONTENT)[0], before_plain, before_call, markup
        )
    if not end.strip():
        raise NotLearned("no marker ends the reasoning")
    if not start.strip() and on.strip():
        start = on  # The prompt opens the reasoning, but earlier replies are written without that.
    elif not start.strip() and (on != off or without_start(before_plain, end) is not None):
        header, opener = _split_off_opener(header, end, markup)
        start = opener + start
    if not start.strip():
        raise NotLearned(f"{end.strip()} ends the reasoning, but no marker starts it")
    return Thinking(header, start, end)


def after_header(text: str, header: str, markup: Markup) -> str:
    """Return what follows the header. A switch may also have added something to the question."""
    if text.startswith(header) or not header.strip():
        return text.removeprefix(header)
    if (rest := without_start(text, header)) is not None:
        return rest
    _, found, rest = text.rpartition(markup.words(header)[-1])
    return rest if found else text.removeprefix(markup.common_start(text, header))


def _end_before_answer(
    start: str, between: str, before_plain: str, before_call: str, markup: Markup
) -> str:
    """`between` ends the reasoning, and may also open the content. Return the first part."""
    if not markup.markers(between):
        if (end := without_end(between, before_plain)) and end.strip():
            return end
        shared = markup.common_start(between, before_call)
        # The markers that open the content and a call may begin as the reasoning's opener does.
        if shared != between and (bracket := re.search(r"([^\w\s]+)\w+\W*\Z", start)):
            shared = shared.removesuffix(bracket[1])
        return shared if shared.strip() else between
    opens_nothing = not before_plain.strip() and without_start(before_call, between) is not None
    return between if opens_nothing else markup.tags(between)[0]


def _end_before_call(between: str, plain_call: str, markup: Markup) -> str:
    """`between` ends the reasoning, and then starts a call as `plain_call` does."""
    end = between.removesuffix(markup.common_end(between, plain_call))
    return next(iter(markup.tags(end if end.strip() else between)), "")


def _split_off_opener(header: str, end: str, markup: Markup) -> tuple[str, str]:
    """Every turn opens the reasoning, so the header has the opener. It is shaped like the end."""
    markers, count = markup.markers(header), len(markup.markers(end))
    cut = len(header)
    for marker in reversed(markers[-count:] if count else ()):
        cut = header.rindex(marker, 0, cut)
    cut = cut if count and markers else header.rstrip().rfind("\n") + 1
    return header[:cut], header[cut:]


def _from_prompts(
    prober: Prober, header: str, on: str, off: str, markup: Markup, template: ChatTemplate
) -> Thinking:
    """The template writes no reasoning, but it may still open it, close it or remove it."""
    from_prompt = "the prompt with thinking on and off"
    opener, closer = (on, off) if on != off else ("", on)
    tags = markup.tags(closer)
    if opener.strip() and (end := without_start(closer, opener) or closer).strip():
        return Thinking(header, opener, end, from_prompt)
    if len(tags) == 2:
        space = leading_space(tags[0][::-1])[::-1]
        return Thinking(header, tags[0].rstrip() + space[:1], space[1:] + tags[1], from_prompt)
    if len(tags) == 1 and _closer_of((markup.markers(header) or [""])[-1]) == closer.strip():
        return Thinking(*_split_off_opener(header, closer, markup), closer, from_prompt)
    start = on if markup.is_marker(on.strip()) else "<think>"
    end = _closer_of(start.strip())
    earlier = Reply(content=f"{start}{REASONING}{end}{CONTENT}")
    followed = prober.conversation(earlier, FOLLOW_UP).text
    if CONTENT in followed and REASONING not in followed:
        return Thinking(header, start, end, "what the template removes from earlier replies")
    if {start.strip(), end} <= (template.added_tokens or {}).keys():
        return Thinking(header, start, end, "the tokenizer's added tokens")
    if start is on:
        return Thinking(header, start, end, f"the prompt, which has only {start.strip()}")
    return Thinking(header)


def _closer_of(marker: str) -> str:
    """Return `</think>` for `<think>`, `[/THINK]` for `[THINK]`, and so on."""
    return re.sub(r"(?=\w)", "/", marker, count=1)
