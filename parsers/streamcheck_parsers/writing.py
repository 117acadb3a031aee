"""Writes a reply as a family's chat template does."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from streamcheck_parsers.family import Family
from streamcheck_parsers.formats import CallFormat, Json, JsonWithName, Pythonic, Syntax, Tagged
from streamcheck_parsers.reference.schemas import type_of
from streamcheck_parsers.tags import write


class Call(NamedTuple):
    name: str
    arguments: Mapping[str, object]


def write_prompt(family: Family, question: str, *, thinks: bool | None) -> str:
    """With `thinks` None, it stops before the markers that decide that."""
    ending = {True: family.thinking, False: family.not_thinking, None: ""}[thinks]
    return write(family.prompt, text=question) + (ending or "")


def write_reply(
    family: Family, form: CallFormat, reasoning: str | None, text: str, calls: Sequence[Call]
) -> str:
    """Return what the model adds to `write_prompt`'s prompt, without its stop token."""
    layout = family.layout
    template = (layout.both if text else layout.calls) if calls else layout.text
    reply = write(template, text=text, calls=write_calls(form, calls, bare=not text))
    if reasoning is None:
        return reply.removeprefix(family.not_thinking or "")
    thought = write(family.reasoning[0].template, text=reasoning)
    return thought.removeprefix(family.thinking or "") + reply


def write_calls(form: CallFormat, calls: Sequence[Call], *, bare: bool = False) -> str:
    between = write(form.between)
    written = [
        write(form.call, name=c.name, index=n, number=n + 1, arguments=_arguments(form.syntax, c))
        for n, c in enumerate(calls)
    ]
    if form.shares_section and written:
        written = [write("[{calls}]" if form.listed else "{calls}", calls=between.join(written))]
    section = "{calls}" if bare and form.bare else form.section
    return between.join(write(section, calls=each) for each in written)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _arguments(syntax: Syntax, call: Call) -> str:
    match syntax:
        case Json():
            return _json(call.arguments)
        case JsonWithName(key):
            return _json({"name": call.name, key: call.arguments})
        case Tagged():
            return "".join(_tagged(syntax, *item) for item in call.arguments.items())
        case Pythonic(brackets, assign, comma):
            items = (f"{k}{assign}{_literal(syntax, v)}" for k, v in call.arguments.items())
            return brackets[0] + comma.join(items) + brackets[1]


def _tagged(syntax: Tagged, key: str, value: object) -> str:
    kind = type_of(value)
    return write(
        syntax.templates[0],
        key=key.replace("&", "&amp;").replace('"', "&quot;") if syntax.escapes_keys else key,
        value=value if isinstance(value, str) else _json(value),
        type="number" if kind == "integer" else kind,
        is_string=_json(kind == "string"),
    )


def _literal(syntax: Pythonic, value: object) -> str:
    if isinstance(value, list):
        return f"[{syntax.comma.join(_literal(syntax, item) for item in value)}]"
    if isinstance(value, dict):
        key = "{}:" if syntax.quote else "{!r}: "
        items = (key.format(name) + _literal(syntax, item) for name, item in value.items())
        return f"{{{syntax.comma.join(items)}}}"
    if isinstance(value, str):
        return f"{syntax.quote}{value}{syntax.quote}" if syntax.quote else _json(value)
    return _json(value) if syntax.quote else repr(value)
