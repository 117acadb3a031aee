"""Writes an intended reply as a model of some family would, if its format can express it."""

import dataclasses
import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from streamcheck.model.intended import IntendedReply, Style
from streamcheck.sources.generated.catalogue import PLAIN_THOUGHT
from streamcheck.sources.generated.defects import with_defect
from streamcheck.sources.generated.requests import schema_of
from streamcheck_parsers.family import Family
from streamcheck_parsers.formats import CallFormat, Json, JsonWithName, Pythonic, Tagged
from streamcheck_parsers.writing import Call, WriteJson, plain_json, write_reply

_JSON_LIST = CallFormat(
    names=(),
    section_template="{calls}",
    call_template="{arguments}",
    syntax=JsonWithName((("name", "{name}"), ("parameters", "{arguments}"))),
    separator=", ",
    calls_share_section=True,
    calls_in_brackets=True,
)
FORCED_FORMATS: dict[str | None, CallFormat] = {
    "named-arguments": CallFormat((), "{calls}", "{arguments}", Json()),
    "named-list": _JSON_LIST,
    "required-list": _JSON_LIST,
}
"""What a server's grammar makes the model write in place of its own markup, by the request."""
_JSON_STYLES: dict[Style | None, WriteJson] = {
    "compact-json": partial(json.dumps, ensure_ascii=False, separators=(",", ":")),
    "indented-json": partial(json.dumps, ensure_ascii=False, indent=2),
    "ascii-json": json.dumps,
}


def as_written_by(family: Family, reply: IntendedReply) -> IntendedReply:
    """Give the reply some reasoning if the family's models cannot turn thinking off."""
    must_think = family.thinking_off_suffix is None and reply.reasoning is None
    return replace(reply, reasoning=PLAIN_THOUGHT) if must_think else reply


def write(family: Family, call_format: CallFormat | None, reply: IntendedReply) -> str | None:
    """Return what the model generates, without the stop token. None if it cannot write this.

    A style or a defect that would change nothing in this format cannot be written either.
    """
    reply = as_written_by(family, reply)
    if not _can_express(family, call_format, reply):
        return None
    call_format = FORCED_FORMATS.get(reply.request, call_format)
    text = _in_style(family, call_format, reply)
    if reply.style and text == _in_style(family, call_format, replace(reply, style=None)):
        return None
    if any(_completes_marker(text, family.stop_tokens[0], each) for each in family.marker_tokens):
        return None
    return with_defect(text, family, call_format, reply) if reply.defect else text


def _completes_marker(text: str, stop_token: str, marker: str) -> bool:
    """Say whether the start of the stop token would be tokenized as the end of a marker."""
    return marker[-1] == stop_token[0] and text.endswith(marker[:-1])


def _can_express(family: Family, call_format: CallFormat | None, reply: IntendedReply) -> bool:
    if reply.reasoning is not None and (family.thinking_on_suffix is None or not family.reasoning):
        return False
    # With no known marker between turns, the earlier turn's reasoning would seem to be this one's.
    is_turn_marked = family.turn_start or family.thinking_on_suffix != ""
    if reply.request == "after-tool-result" and not is_turn_marked:
        return False
    prose = f"{reply.reasoning} {reply.content} {reply.after}"
    if family.has_marker_token_in(prose):  # Parsers differ on whether that is text or markup.
        return False
    if not reply.calls:
        has_text = bool(reply.content) or reply.defect == "unclosed-reasoning"
        needs_tools = reply.request in ("none", "no-tools", "after-tool-result")
        return has_text and not reply.after and bool(call_format or not needs_tools)
    if not call_format:
        return False
    if reply.request in FORCED_FORMATS:
        is_one = len(reply.calls) == 1 or reply.request == "required-list"
        return is_one and not (family.frames or reply.content or reply.after)
    is_bare_object = call_format.allows_bare_calls and not call_format.calls_in_brackets
    if reply.request == "named" and is_bare_object:  # It could be the named tool's arguments.
        return False
    one_call = write_reply(family, call_format, None, "", [Call("f", {})])
    if reply.calls[1:] and (call_format.is_single or one_call.endswith(family.stop_tokens)):
        return False
    needs_answer_start = call_format.allows_bare_calls and not call_format.section_start
    takes_text = family.answer_layout.text_and_calls and (family.frames or not needs_answer_start)
    if reply.content and not takes_text:
        return False
    if reply.after and (family.frames or not call_format.section_end):
        return False
    return all(_can_write_arguments(call_format, call.arguments) for call in reply.calls)


def _can_write_arguments(call_format: CallFormat, arguments: dict[str, Any]) -> bool:
    match call_format.syntax:
        case Pythonic(quote=None):
            return all(key.isidentifier() for key in arguments)
        case Tagged(list_item_key=str()):
            # Nested tags have no form for an empty collection, and one schema types a whole list.
            return not any(
                value in ([], {}) or (isinstance(value, list) and "items" not in schema_of(value))
                for value in _values_in(list(arguments.values()))
            )
    return True


def _values_in(values: list[Any]) -> Iterator[Any]:
    for value in values:
        yield value
        if isinstance(value, list | dict):
            yield from _values_in(list(value.values() if isinstance(value, dict) else value))


def _in_style(family: Family, call_format: CallFormat | None, reply: IntendedReply) -> str:
    style, write_json = reply.style, _JSON_STYLES.get(reply.style, plain_json)
    if call_format and isinstance(syntax := call_format.syntax, Pythonic):
        write_json = repr if style == "single-quotes" and not syntax.quote else plain_json
    if (reply.request or "").startswith(("named", "required", "json")) and family.reasoning:
        # The server's grammar applies as soon as the reasoning ends, and allows no blank line.
        first, *others = family.reasoning
        first = dataclasses.replace(first, template=first.template.rstrip())
        family = dataclasses.replace(family, reasoning=(first, *others))
    # Where the markup divides the reply into messages, the model has no whitespace to vary.
    if not family.frames:
        if style == "no-newlines" and family.reasoning:
            first, *others = family.reasoning
            first = dataclasses.replace(first, template=_without_newlines(first.template))
            opener = _without_newlines(family.thinking_on_suffix or "")
            family = dataclasses.replace(
                family, reasoning=(first, *others), thinking_on_suffix=opener
            )
        elif style == "leading-newline" and not reply.content:
            layout = family.answer_layout
            layout = layout._replace(calls_only="\n" + layout.calls_only)
            family = dataclasses.replace(family, answer_layout=layout)
    call_format = call_format and _format_in_style(call_format, style, bool(family.frames))
    calls = [Call(call.name, call.arguments) for call in reply.calls]
    text = write_reply(family, call_format, reply.reasoning, reply.content, calls, write_json)
    if reply.after:
        text += "\n" + reply.after
    return text + "\n" if style == "trailing-newline" and not family.frames else text


def _without_newlines(template: str) -> str:
    """Only a newline beside a marker may go. One after a word, such as `thought`, must stay."""
    return re.sub(r"(?<=>)\n+|\n+(?=<)", "", template)


def _format_in_style(call_format: CallFormat, style: Style | None, is_framed: bool) -> CallFormat:
    changed = partial(dataclasses.replace, call_format)
    separator = call_format.separator
    match style, call_format.syntax:
        case "arguments-first", JsonWithName(members):
            return changed(syntax=JsonWithName(members[::-1]))
        case "compact-json", Pythonic() as syntax:
            return changed(syntax=syntax._replace(comma=syntax.comma.strip() or syntax.comma))
        case "inline-values", Tagged(templates=(first, *others)) as syntax:
            inline = first.replace("\n{value}\n", "{value}")
            return changed(syntax=syntax._replace(templates=(inline, *others)))
        case "newline-between-calls", _ if not is_framed:
            return changed(separator=separator.rstrip(" ") + "\n")
        case "no-newlines", _ if not is_framed:
            # Within one section, a newline may be all that divides two calls.
            between = separator if call_format.calls_share_section else separator.strip("\n")
            section = _without_newlines(call_format.section_template)
            return changed(section_template=section, separator=between)
    return call_format
