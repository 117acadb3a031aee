"""Writes a prompt or a reply as a family's chat template would: the reverse of parsing.

The scenarios are made this way. So is the text of a stream that came without its tokens.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from streamcheck_parsers.family import Family
from streamcheck_parsers.formats import (
    ArgumentSyntax,
    CallFormat,
    Json,
    JsonWithName,
    Pythonic,
    Tagged,
)
from streamcheck_parsers.reference.schemas import json_type_of
from streamcheck_parsers.tags import fill_template


class Call(NamedTuple):
    name: str
    arguments: Mapping[str, object]


WriteJson = Callable[[object], str]


def plain_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def write_prompt(family: Family, question: str, *, thinks: bool | None) -> str:
    """Return a one-message prompt with thinking on or off. With None, it has neither suffix."""
    prompt = fill_template(family.prompt_template, text=question)
    if thinks is None:
        return prompt
    suffix = family.thinking_on_suffix if thinks else family.thinking_off_suffix
    return prompt + (suffix or "")


def write_reply(
    family: Family,
    call_format: CallFormat | None,
    reasoning: str | None,
    text: str,
    calls: Sequence[Call],
    write_json: WriteJson = plain_json,
) -> str:
    """Return what the model generates after `write_prompt`'s prompt, without the stop token.

    `reasoning` is None if thinking is off. Markup that the prompt ends with is not repeated.
    """
    layout = family.answer_layout
    with_text = layout.text_and_calls or layout.text_only + "{calls}"
    with_calls = with_text if text else layout.calls_only
    template = with_calls if calls else layout.text_only
    written_calls = ""
    if call_format:
        written_calls = write_calls(call_format, calls, write_json, starts_answer=not text)
    answer = fill_template(template, text=text, calls=written_calls)
    if reasoning is None:
        return answer.removeprefix(family.thinking_off_suffix or "")
    written_reasoning = fill_template(family.reasoning[0].template, text=reasoning)
    return written_reasoning.removeprefix(family.thinking_on_suffix or "") + answer


def write_calls(
    call_format: CallFormat,
    calls: Sequence[Call],
    write_json: WriteJson = plain_json,
    *,
    starts_answer: bool = False,
) -> str:
    """Write the calls in their sections. At the start of the answer they are bare, if allowed."""
    separator = fill_template(call_format.separator)
    section_bodies = [
        _write_call(call_format, call, index, write_json) for index, call in enumerate(calls)
    ]
    if call_format.calls_share_section and calls:
        body = separator.join(section_bodies)
        section_bodies = [f"[{body}]" if call_format.calls_in_brackets else body]
    is_bare = starts_answer and call_format.allows_bare_calls
    section = "{calls}" if is_bare else call_format.section_template
    return separator.join(fill_template(section, calls=body) for body in section_bodies)


def _write_call(call_format: CallFormat, call: Call, index: int, write_json: WriteJson) -> str:
    # Mistral's parsers and templates accept only IDs of nine letters and digits.
    fields = {"name": call.name, "index": index, "number": index + 1, "id": f"call{index:05}"}
    if call_format.empty_call_templates and not call.arguments:
        return fill_template(call_format.empty_call_templates[0], **fields)
    arguments = _write_arguments(call_format.syntax, call, fields, write_json)
    return fill_template(call_format.call_template, arguments=arguments, **fields)


def _write_arguments(
    syntax: ArgumentSyntax, call: Call, fields: Mapping[str, object], write_json: WriteJson
) -> str:
    match syntax:
        case Json():
            return write_json(call.arguments)
        case JsonWithName(members):
            whole = {
                "{arguments}": call.arguments,
                "{arguments:string}": write_json(call.arguments),
            }
            return write_json(
                {k: whole[v] if v in whole else fill_template(v, **fields) for k, v in members}
            )
        case Tagged():
            return _write_tagged_items(syntax, call.arguments.items(), write_json)
        case Pythonic(brackets, assign, comma):
            items = (
                f"{k}{assign}{_write_literal(syntax, v, write_json)}"
                for k, v in call.arguments.items()
            )
            return brackets[0] + comma.join(items) + brackets[1]


def _write_tagged_items(
    syntax: Tagged, items: Iterable[tuple[str, object]], write_json: WriteJson
) -> str:
    return fill_template(syntax.separator).join(
        _write_tagged(syntax, *item, write_json) for item in items
    )


def _write_tagged(syntax: Tagged, key: str, value: object, write_json: WriteJson) -> str:
    json_type = json_type_of(value)
    if syntax.list_item_key and value and isinstance(value, dict):
        text = _write_tagged_items(syntax, value.items(), write_json)
    elif syntax.list_item_key and value and isinstance(value, list):
        text = _write_tagged_items(
            syntax, [(syntax.list_item_key, item) for item in value], write_json
        )
    else:
        text = value if isinstance(value, str) and not syntax.quotes_strings else write_json(value)
        if syntax.escapes_values:
            import html

            text = html.escape(text, quote=False)
    needs_cdata = isinstance(value, str) and not set("<&\n").isdisjoint(value)
    with_cdata = (each for each in syntax.templates if needs_cdata and "<![CDATA[" in each)
    return fill_template(
        next(with_cdata, syntax.templates[0]),
        key=key.replace("&", "&amp;").replace('"', "&quot;") if syntax.escapes_keys else key,
        value=text,
        type="number" if json_type == "integer" else json_type,
        is_string="true" if json_type == "string" else "false",
    )


def _write_literal(syntax: Pythonic, value: object, write_json: WriteJson) -> str:
    comma = syntax.comma if "," in syntax.comma else ", "
    if isinstance(value, list):
        return f"[{comma.join(_write_literal(syntax, item, write_json) for item in value)}]"
    if isinstance(value, dict):
        key_format = "{}:" if syntax.quote else "{!r}: "
        items = (
            key_format.format(k) + _write_literal(syntax, v, write_json) for k, v in value.items()
        )
        return f"{{{comma.join(items)}}}"
    if isinstance(value, str):
        return f"{syntax.quote}{value}{syntax.quote}" if syntax.quote else write_json(value)
    return write_json(value) if syntax.quote else repr(value)
