"""Converts between a `Family` and its definition, which is the plain data of a family file.

A definition leaves out whatever has its default value, so that the file stays short.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from streamcheck_parsers.family import AnswerLayout, Family
from streamcheck_parsers.formats import (
    ArgumentSyntax,
    CallFormat,
    Json,
    JsonWithName,
    Pythonic,
    ReasoningFormat,
    Tagged,
)
from streamcheck_parsers.tags import whole_markers_in

Definition = dict[str, Any]

SYNTAXES: dict[str, Any] = {
    "json": Json,
    "json-with-name": JsonWithName,
    "tagged": Tagged,
    "pythonic": Pythonic,
}
SYNTAX_FIELDS = {
    "json": {},
    "json-with-name": {"object": "members"},
    "tagged": {
        "argument": "templates",
        "argument_separator": "separator",
        "escapes_keys": "escapes_keys",
        "escapes_values": "escapes_values",
        "quotes_strings": "quotes_strings",
        "list_item_key": "list_item_key",
    },
    "pythonic": {name: name for name in Pythonic._fields},
}
"""For each syntax, its own keys in a `[[calls]]` table, each with the field that it fills."""
_CALL_FIELDS = {
    "separator": "separator",
    "share_section": "calls_share_section",
    "in_brackets": "calls_in_brackets",
    "may_be_bare": "allows_bare_calls",
    "one_call_only": "is_single",
    "empty_call": "empty_call_templates",
    "ignores_text_in_section": "ignores_text_in_section",
    "builtin_tool_prefixes": "builtin_tool_prefixes",
}
_LISTS = (
    "model_names",
    "special_markers",
    "ambiguous_markers",
    "frames",
    "stop_tokens",
    "other_special_tokens",
    "stripped_markup_patterns",
)
"""The top-level keys that hold a list, and fill the field of the same name."""
_NOT_INHERITED = ("name", "title", "model_names", "needs_model_name")
_DEFAULT_PROMPT = "{text}\n"
_DEFAULT_STOP_TOKENS = ("<|endoftext|>",)


def inherit(own: Definition, base: Definition) -> Definition:
    """Fill in what a definition leaves to the family that it is `based_on`."""
    inherited = {key: value for key, value in base.items() if key not in _NOT_INHERITED}
    # The base's sets of scenarios keep their names, so this family gets a set of its own.
    inherited["calls"] = [
        {key: value for key, value in each.items() if key != "scenarios"}
        for each in tables_of(base, "calls")
    ]
    merged = {key: base.get(key, {}) | own.get(key, {}) for key in ("prompt", "answer")}
    return {key: value for key, value in (inherited | own | merged).items() if key != "based_on"}


def tables_of(definition: Definition, key: str) -> list[Any]:
    """`[calls]` means the same as one `[[calls]]`."""
    value = definition.get(key, [])
    return value if isinstance(value, list) else [value]


def as_tuple(value: str | list[str]) -> tuple[str, ...]:
    """One string stands for a list of one."""
    return (value,) if isinstance(value, str) else tuple(value)


def to_family(definition: Definition) -> Family:
    """The definition must be valid, and have nothing left to inherit."""
    name, prompt = definition["name"], definition.get("prompt", {})
    reasoning = tuple(
        ReasoningFormat(
            as_tuple(each.get("parsers", name)), each["template"], each.get("can_repeat", False)
        )
        for each in tables_of(definition, "reasoning")
    )
    calls = tuple(
        _to_call_format(each, name, is_first=n == 0)
        for n, each in enumerate(tables_of(definition, "calls"))
    )
    lists: dict[str, Any] = {key: as_tuple(definition.get(key, [])) for key in _LISTS}
    lists["stop_tokens"] = lists["stop_tokens"] or _DEFAULT_STOP_TOKENS
    if "markers" in definition or "special_markers" in definition:
        markers = (*as_tuple(definition.get("markers", [])), *lists["special_markers"])
    else:
        templates = [each.template for each in reasoning]
        templates += [t for each in calls for t in each.templates]
        markers = whole_markers_in([*templates, *lists["frames"]])
    calls = tuple(_with_unusual_markers(each, markers) for each in calls)
    on, off = prompt.get("thinking_on", ""), prompt.get("thinking_off", "")
    return Family(
        name=name,
        title=definition.get("title") or name,
        reasoning=reasoning,
        calls=calls,
        marker_tokens=tuple(dict.fromkeys(markers)),
        needs_model_name=definition.get("needs_model_name", False),
        prompt_template=prompt.get("template", _DEFAULT_PROMPT),
        turn_start=prompt.get("turn_start", ""),
        thinking_on_suffix=None if on is False or not reasoning else on,
        thinking_off_suffix=None if off is False else off,
        thinking_on_kwargs=prompt.get("thinking_on_kwargs", {}),
        thinking_off_kwargs=prompt.get("thinking_off_kwargs", {}),
        answer_layout=AnswerLayout(**definition.get("answer", {})),
        **lists,
    )


def _with_unusual_markers(call_format: CallFormat, tokens: tuple[str, ...]) -> CallFormat:
    unusual = [token for token in tokens if not token.startswith(("<", "["))]
    if not unusual:
        return call_format
    text, found = "".join(call_format.templates), "".join(call_format.markers)
    return replace(
        call_format, unusual_markers=tuple(t for t in unusual if t in text and t not in found)
    )


def _to_call_format(table: Definition, family_name: str, *, is_first: bool) -> CallFormat:
    fields: dict[str, Any] = {_CALL_FIELDS[k]: v for k, v in table.items() if k in _CALL_FIELDS}
    own = SYNTAX_FIELDS[table["syntax"]]
    of_syntax: dict[str, Any] = {own[key]: value for key, value in table.items() if key in own}
    for each in (fields, of_syntax):
        for field in each.keys() & {"templates", "empty_call_templates", "builtin_tool_prefixes"}:
            each[field] = as_tuple(each[field])
    if "members" in of_syntax:
        of_syntax["members"] = tuple(of_syntax["members"].items())
    return CallFormat(
        names=as_tuple(table.get("parsers", family_name)),
        section_template=table.get("section", "{calls}"),
        call_template=table.get("call", "{arguments}"),
        syntax=SYNTAXES[table["syntax"]](**of_syntax),
        scenario_set=table.get("scenarios", is_first and family_name) or None,
        **fields,
    )


def to_definition(family: Family) -> Definition:
    name = family.name
    on, off = family.thinking_on_suffix, family.thinking_off_suffix
    prompt = {
        "template": family.prompt_template,
        "turn_start": family.turn_start,
        "thinking_on": False if on is None and family.reasoning else on,
        "thinking_off": False if off is None else off,
        "thinking_on_kwargs": dict(family.thinking_on_kwargs),
        "thinking_off_kwargs": dict(family.thinking_off_kwargs),
    }
    reasoning = [
        {"parsers": list(each.names), "template": each.template, "can_repeat": each.can_repeat}
        for each in family.reasoning
    ]
    plain_markers = [m for m in family.marker_tokens if m not in family.special_markers]
    lists = _without_defaults({key: list(getattr(family, key)) for key in _LISTS})
    tables = {
        "prompt": _without_defaults(prompt, template=_DEFAULT_PROMPT),
        "reasoning": [_without_defaults(t, parsers=[name], can_repeat=False) for t in reasoning],
        "calls": [_call_table(each, name, is_first=n == 0) for n, each in enumerate(family.calls)],
        "answer": _without_defaults(family.answer_layout._asdict(), **AnswerLayout()._asdict()),
    }
    head = {"name": name, "title": family.title, "model_names": lists.pop("model_names", None)}
    markers = {"markers": plain_markers} if plain_markers or not family.special_markers else {}
    return _without_defaults(head, title=name) | markers | lists | _without_defaults(tables)


def _call_table(call_format: CallFormat, family_name: str, *, is_first: bool) -> Definition:
    syntax_name = name_of_syntax(call_format.syntax)
    table: Definition = {
        "parsers": list(call_format.names),
        "scenarios": call_format.scenario_set or False,
        "section": call_format.section_template,
        "call": call_format.call_template,
        "syntax": syntax_name,
    }
    defaults = {"parsers": [family_name], "scenarios": is_first and family_name}
    defaults |= {"section": "{calls}", "call": "{arguments}"}
    for key, field in SYNTAX_FIELDS[syntax_name].items():
        value = getattr(call_format.syntax, field)
        if value != SYNTAXES[syntax_name]._field_defaults.get(field):
            table[key] = dict(value) if key == "object" else _plain(value)
    table |= {k: _plain(v) for k, f in _CALL_FIELDS.items() if (v := getattr(call_format, f))}
    return _without_defaults(table, **defaults)


def name_of_syntax(syntax: ArgumentSyntax) -> str:
    return next(name for name, kind in SYNTAXES.items() if isinstance(syntax, kind))


def _plain(value: object) -> object:
    if isinstance(value, tuple):
        return value[0] if len(value) == 1 else list(value)
    return value


def _without_defaults(table: Mapping[str, Any], **defaults: object) -> Definition:
    """Leave out the values that are empty, or equal to their default."""
    return {
        key: value
        for key, value in table.items()
        if value not in (None, "", [], {}) and value != defaults.get(key)
    }
