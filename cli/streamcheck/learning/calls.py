"""Finds the markup around a call's arguments: its header, its section and its separator.

A reply is first reduced to a *skeleton*, in which one private character stands for each part that
varies: the name, the ID, the index and the arguments. Two calls then give three stretches of text:

    <calls>[<call>  NAME…ARGUMENTS  </call>, <call>  NAME…ARGUMENTS  </call>]</calls>
    before the first                between                          after the last

What the middle one shares with the other two belongs to each call. The rest is the section.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from streamcheck.learning.arguments import Arguments
from streamcheck.learning.markup import Markup, leading_space, without_end, without_start
from streamcheck.learning.probes import CONTENT, ID_PATTERN, NAME, ONE_CALL, Reply, call_with
from streamcheck.learning.template import NotLearned
from streamcheck_parsers.formats import CallFormat, JsonWithName, Tagged
from streamcheck_parsers.tags import as_template
from streamcheck_parsers.writing import Call, write_calls

_NAME, _ID, _ARGUMENTS, _INDEX, _NUMBER = "\ue000", "\ue001", "\ue002", "\ue003", "\ue004"
_FIELDS = {_NAME: "name", _ID: "id", _ARGUMENTS: "arguments", _INDEX: "index", _NUMBER: "number"}
_PLACE = re.compile(f"[{''.join(_FIELDS)}]")
_LOW_DIGIT = re.compile(r"(?<![1-9])[0-2](?!\d)")

ReplyText = Callable[[Reply], str]
"""Returns a reply's text as the model generates it, without its reasoning and its stop token."""


class Calls(NamedTuple):
    format: CallFormat
    calls_only: tuple[str, str]
    """The markup before and after the calls that is not theirs, such as an empty frame."""
    with_text: tuple[str, str] | None
    """The markup on each side of a text before the calls. None if the template writes no such."""


def find_call_format(
    text_of: ReplyText, arguments: Arguments, frames: Sequence[str], markup: Markup, name: str
) -> Calls:
    """`frames` are the tags that are known to stand around the content."""
    one = _skeleton(text_of(ONE_CALL), arguments)
    two = _skeleton(text_of(Reply(calls=[*ONE_CALL.calls] * 2)), arguments)
    call_count = 2 if two.count(_ARGUMENTS) == 2 else 1
    skeleton = _with_indexes(two, one) if call_count == 2 else one
    places = [found.start() for found in _PLACE.finditer(skeleton)]
    per_call, left_over = divmod(len(places), call_count)
    if _ARGUMENTS not in skeleton or left_over:
        raise NotLearned("a call is not written in one piece, or not in the same way each time")
    before, core = skeleton[: places[0]], skeleton[places[0] : places[per_call - 1] + 1]
    after = skeleton[places[-1] + 1 :]
    if _NAME not in core and not isinstance(arguments.syntax, JsonWithName):
        raise NotLearned("a call is written without its tool's name")
    if isinstance(arguments.syntax, Tagged) and _NAME not in core.partition(_ARGUMENTS)[0]:
        raise NotLearned("a call's name comes after its tagged arguments")

    lead, before = _split_off_frames(before, frames)
    end, separator, start = after, "", before
    if call_count == 2:
        between = skeleton[places[per_call - 1] + 1 : places[per_call]]
        end, separator, start = markup.split_joint(before, between, after)
    section_start, section_end = before.removesuffix(start), after.removeprefix(end)
    section_end, tail = _split_off_last_frames(section_end, frames)
    call_format = _call_format(
        section_start, start + core + end, section_end, separator, arguments, markup, name
    )
    empty_call = _empty_call(text_of, call_format, lead, tail)
    call_format = replace(call_format, empty_call_templates=empty_call, is_single=call_count == 1)

    with_text = None
    mixed = _skeleton(text_of(ONE_CALL._replace(content=CONTENT)), arguments)
    before_text, found, rest = mixed.partition(CONTENT)
    if found and _ARGUMENTS in rest:
        opening = _PLACE.split(one.removeprefix(lead))[0]
        joint: str | None = _PLACE.split(rest)[0]
        if opening.strip():
            joint = without_end(joint or "", opening)
        if joint is not None:
            with_text = before_text, joint
    return Calls(call_format, (lead, tail), with_text)


def _skeleton(text: str, arguments: Arguments | None) -> str:
    for start, end in reversed(arguments.spans_in(text) if arguments else ()):
        text = text[:start] + _ARGUMENTS + text[end:]
    return re.sub(ID_PATTERN, _ID, text).replace(NAME, _NAME)


def _with_indexes(two: str, one: str) -> str:
    """Mark the digits that count the calls. The second value is one that a single call lacks."""
    by_context: dict[str, list[re.Match[str]]] = {}
    for found in _LOW_DIGIT.finditer(two):
        by_context.setdefault(two[found.end() : found.end() + 1], []).append(found)
    for following, digits in by_context.items():
        values = "".join(dict.fromkeys(found[0] for found in digits))
        if values in ("01", "12") and values[1] + following not in one:
            for found in digits:
                place = _INDEX if values == "01" else _NUMBER
                two = two[: found.start()] + place + two[found.end() :]
    return two


def _split_off_frames(text: str, frames: Sequence[str]) -> tuple[str, str]:
    """Return the frames and the whitespace at the start of the text, and then the rest."""
    rest = text
    while shorter := [each for f in frames if (each := without_start(rest, f)) is not None]:
        rest = min(shorter, key=len)
    rest = rest.lstrip()
    return text[: len(text) - len(rest)], rest


def _split_off_last_frames(text: str, frames: Sequence[str]) -> tuple[str, str]:
    tail, rest = _split_off_frames(text[::-1], [frame[::-1] for frame in frames])
    return rest[::-1], tail[::-1]


def _template(skeleton: str) -> str:
    return _PLACE.sub(lambda found: f"{{{_FIELDS[found[0]]}}}", as_template(skeleton))


def _call_format(
    section_start: str,
    call: str,
    section_end: str,
    separator: str,
    arguments: Arguments,
    markup: Markup,
    name: str,
) -> CallFormat:
    shares_section = bool((section_start + section_end + separator).strip())
    # Whitespace at a call's edges stands between calls too, and belongs to the section.
    before, after = leading_space(call), leading_space(call[::-1])[::-1]
    call, separator = call.strip(), after + separator + before
    if shares_section:
        section_start, section_end = section_start + before, after + section_end
    else:
        section_start, call, section_end = _own_section(call, markup)
    start, end = section_start.rstrip(), section_end.lstrip()
    in_brackets = start.endswith("[") and end.startswith("]") and separator.strip() == ","
    if in_brackets:
        section_start, section_end, separator = start[:-1], end[1:], ", "
    is_unmarked = not (section_start + _PLACE.split(call)[0]).strip()
    return CallFormat(
        names=(name,),
        section_template=f"{as_template(section_start)}{{calls}}{as_template(section_end.rstrip())}",
        call_template=_template(call),
        syntax=arguments.syntax,
        separator=_template(separator),
        calls_share_section=shares_section,
        calls_in_brackets=in_brackets,
        allows_bare_calls=is_unmarked,
        scenario_set=name,
    )


def _own_section(call: str, markup: Markup) -> tuple[str, str, str]:
    """Each call has all the markup. Its first marker and its last tag then count as its section."""
    opening, *_, closing = _PLACE.split(call)
    first = next(iter(markup.units(opening)), "")
    if not markup.is_marker(first):
        return "", call, ""
    start = first + leading_space(opening.removeprefix(first))
    last = next(reversed(markup.markers(closing)), "\0")
    end = ""
    if closing.endswith(last):
        end = closing[len(closing.removesuffix(last).rstrip()) :]
    return start, call[len(start) : len(call) - len(end)], end


def _empty_call(
    text_of: ReplyText, call_format: CallFormat, lead: str, tail: str
) -> tuple[str, ...]:
    """Return the template for a call without arguments, if that is not written like any other."""
    text = text_of(call_with()).removeprefix(lead).removesuffix(tail)
    usual = write_calls(call_format, [Call(NAME, {})])
    skeleton, expected = (re.sub(r"call00000", _ID, _skeleton(t, None)) for t in (text, usual))
    if _NAME not in skeleton or "".join(skeleton.split()) == "".join(expected.split()):
        return ()
    if isinstance(call_format.syntax, JsonWithName):
        return ()  # It is read with or without its key for the arguments.
    list_start, list_end = "[]" if call_format.calls_in_brackets else ("", "")
    start, end = call_format.section_start + list_start, list_end + call_format.section_end
    skeleton = without_start(skeleton, start) or skeleton
    template = _template((without_end(skeleton, end) or skeleton).strip())
    for field, first in (("index", "0"), ("number", "1")):
        if f"{{{field}}}" in call_format.call_template:
            template = re.sub(rf"(?<![1-9]){first}(?!\d)", f"{{{field}}}", template)
    return (template,)
