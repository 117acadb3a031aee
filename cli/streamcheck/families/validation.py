"""Checks a definition that came from a user's file, a recording or a chat template.

Whatever passes can be used without further checks: the reference parser can build its tags, and its
names are safe to put in a suggested command.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

from streamcheck.errors import StreamcheckError
from streamcheck.families.catalogue import builtin_definitions
from streamcheck.families.definition import (
    SYNTAX_FIELDS,
    Definition,
    as_tuple,
    inherit,
    tables_of,
    to_family,
)
from streamcheck_parsers.family import Family
from streamcheck_parsers.names import suggest
from streamcheck_parsers.tags import fields_in, fill_template

KeyPath = tuple[str | int, ...]
"""Where a value is, such as `("calls", 0, "section")`."""

MAX_TEXT_LENGTH = 1000
_MAX_ITEMS = 100
_MAX_FIELDS = 8
NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,79}")
_FIELD_AFTER_FIELD = re.compile(r"(?:\{(?!optional|arguments|value)\w+(?::[^{}]*)?\}[\s\"]*){3}")

_TEXT, _TEXTS, _FLAG = "a string", "a string or a list of strings", "true or false"
_TEXT_OR_FALSE, _TABLE, _TABLES = "a string or false", "a table", "one or more tables"
_TOP_LEVEL = {
    **dict.fromkeys(("name", "title", "based_on"), _TEXT),
    **dict.fromkeys(("model_names", "markers", "special_markers", "ambiguous_markers"), _TEXTS),
    **dict.fromkeys(("frames", "stop_tokens", "other_special_tokens"), _TEXTS),
    "stripped_markup_patterns": _TEXTS,
    "needs_model_name": _FLAG,
    **dict.fromkeys(("prompt", "answer"), _TABLE),
    **dict.fromkeys(("reasoning", "calls"), _TABLES),
}
_PROMPT = {
    **dict.fromkeys(("template", "turn_start"), _TEXT),
    **dict.fromkeys(("thinking_on", "thinking_off"), _TEXT_OR_FALSE),
    **dict.fromkeys(("thinking_on_kwargs", "thinking_off_kwargs"), _TABLE),
}
_ANSWER_FIELDS = {
    "text_only": ["text"],
    "calls_only": ["calls"],
    "text_and_calls": ["text", "calls"],
}
_ANSWER = {"text_only": _TEXT, "calls_only": _TEXT, "text_and_calls": _TEXT_OR_FALSE}
_REASONING = {"parsers": _TEXTS, "template": _TEXT, "can_repeat": _FLAG}
_CALLS = {
    **dict.fromkeys(("section", "call", "syntax", "separator", "argument_separator"), _TEXT),
    **dict.fromkeys(("list_item_key", "brackets", "assign", "comma", "quote"), _TEXT),
    **dict.fromkeys(("parsers", "argument", "empty_call", "builtin_tool_prefixes"), _TEXTS),
    **dict.fromkeys(("share_section", "in_brackets", "may_be_bare"), _FLAG),
    **dict.fromkeys(("escapes_keys", "escapes_values"), _FLAG),
    **dict.fromkeys(("ignores_text_in_section", "quotes_strings", "one_call_only"), _FLAG),
    "scenarios": _TEXT_OR_FALSE,
    "object": _TABLE,
}
_WILDCARDS = ("word", "anything", "optional")
_CALL_FIELDS = ("name", "id", "index", "number")


class DefinitionError(StreamcheckError):
    def __init__(self, path: KeyPath, reason: str) -> None:
        super().__init__(reason)
        self.path = path


def checked_family(definition: Definition) -> Family:
    """Return the family, or raise DefinitionError for the first mistake in its definition."""
    _check_table(definition, (), _TOP_LEVEL)
    _check_names(definition.get("name", ""), ("name",))
    for key in ("markers", "special_markers", "ambiguous_markers", "stop_tokens", "model_names"):
        if not all(each.strip() for each in as_tuple(definition.get(key, []))):
            raise DefinitionError((key,), f"{key} has an empty string")
    for frame in as_tuple(definition.get("frames", [])):
        _check_template(frame, ("frames",))
        _check_has_text(frame, ("frames",), "a frame needs some fixed text")
    for pattern in as_tuple(definition.get("stripped_markup_patterns", [])):
        try:
            re.compile(f"(?:{pattern})")
        except re.error as error:
            reason = f"{pattern!r} is not a regular expression: {error.msg}"
            raise DefinitionError(("stripped_markup_patterns",), reason) from error
    _check_prompt(definition.get("prompt", {}))
    _check_table(answer := definition.get("answer", {}), ("answer",), _ANSWER)
    for key, template in answer.items():
        if template is not False:
            _check_template(template, ("answer", key), needs=_ANSWER_FIELDS[key])
    for n, table in enumerate(tables_of(definition, "reasoning")):
        _check_reasoning(table, ("reasoning", n))
    for n, table in enumerate(tables_of(definition, "calls")):
        _check_calls(table, ("calls", n))
    if (base := definition.get("based_on")) is not None:
        if base not in (known := builtin_definitions()):
            reason = f"there is no built-in family {base!r}: {suggest(base, known)}"
            raise DefinitionError(("based_on",), reason)
        definition = inherit(definition, known[base])
    family = to_family(definition)
    if family.thinking_on_suffix is None and family.thinking_off_suffix is None:
        reason = "thinking_off cannot be false for a model that does not think"
        raise DefinitionError(("prompt", "thinking_off"), reason)
    if family.stripped_markup_patterns and not family.reasoning:
        reason = "stripped_markup_patterns needs a [[reasoning]] table"
        raise DefinitionError(("stripped_markup_patterns",), reason)
    return family


def _check_table(table: Mapping[str, Any], path: KeyPath, kinds: Mapping[str, str]) -> None:
    for key, value in table.items():
        if key not in kinds:
            advice = suggest(key, kinds)
            if path and key in _TOP_LEVEL:
                advice = "move it above the first table, since it belongs to the whole family"
            raise DefinitionError((*path, key), f"unknown key {key!r}: {advice}")
        if not _is_of_kind(value, kinds[key]):
            raise DefinitionError((*path, key), f"{key} must be {kinds[key]}")
        items = value if isinstance(value, list) else [value]
        if len(items) > _MAX_ITEMS:
            raise DefinitionError((*path, key), f"{key} is limited to {_MAX_ITEMS} items")
        if any(isinstance(each, str) and len(each) > MAX_TEXT_LENGTH for each in items):
            raise DefinitionError((*path, key), f"{key} is limited to {MAX_TEXT_LENGTH} characters")


def _is_of_kind(value: object, kind: str) -> bool:
    items = value if isinstance(value, list) and kind in (_TEXTS, _TABLES) else [value]
    if kind == _TEXT_OR_FALSE and value is False:
        return True
    wanted = bool if kind == _FLAG else dict if kind in (_TABLE, _TABLES) else str
    return all(isinstance(each, wanted) for each in items)


def _check_names(names: str | list[str], path: KeyPath) -> None:
    if not (as_tuple(names) and all(map(NAME.fullmatch, as_tuple(names)))):
        raise DefinitionError(path, f"{path[-1]} needs a name of letters, digits, '_', '.' and '-'")


def _check_template(
    template: str, path: KeyPath, needs: Collection[str] = (), may_have: Collection[str] = ()
) -> None:
    key = path[-1]
    try:
        fields = fields_in(template)
    except ValueError as error:
        reason = f"{key} has an unmatched brace: write a literal one as {{{{ or }}}}"
        raise DefinitionError(path, reason) from error
    allowed = [*needs, *may_have, *_WILDCARDS]
    for field in fields:
        if field not in allowed:
            advice = suggest(field, allowed)
            if not field.isidentifier():
                advice = "write a literal brace as {{ or }}"
            raise DefinitionError(path, f"{key} cannot have the field {{{field}}}: {advice}")
    for field in needs:
        if fields.count(field) != 1 or f"{{{field}}}" not in template:
            raise DefinitionError(path, f"{key} must have {{{field}}} exactly once")
    # Each wildcard multiplies the ways in which a text can be matched.
    too_vague = fields.count("anything") > 2 or _FIELD_AFTER_FIELD.search(template)
    if len(fields) > _MAX_FIELDS or too_vague:
        raise DefinitionError(path, f"{key} has too many fields for its fixed text")


def _check_has_text(template: str, path: KeyPath, reason: str) -> None:
    without_defaults = fill_template(template, **dict.fromkeys(fields_in(template), ""))
    if not without_defaults.replace('"', "").strip():
        raise DefinitionError(path, reason)


def _required(table: Mapping[str, Any], path: KeyPath, key: str, example: str) -> Any:
    if not table.get(key):
        raise DefinitionError(path, f"this table needs a line such as {key} = {example}")
    return table[key]


def _check_prompt(prompt: Mapping[str, Any]) -> None:
    _check_table(prompt, ("prompt",), _PROMPT)
    _check_template(prompt.get("template", "{text}"), ("prompt", "template"), needs=["text"])
    for key in ("thinking_on_kwargs", "thinking_off_kwargs"):
        if not all(isinstance(value, str | int) for value in prompt.get(key, {}).values()):
            reason = f"each value in {key} must be a string, an integer, true or false"
            raise DefinitionError(("prompt", key), reason)


def _check_reasoning(table: Mapping[str, Any], path: KeyPath) -> None:
    _check_table(table, path, _REASONING)
    _check_names(table.get("parsers", "default"), (*path, "parsers"))
    template = _required(table, path, "template", '"<think>{text}</think>"')
    _check_template(template, (*path, "template"), needs=["text"], may_have=["name"])
    for half in template.split("{text}"):
        _check_has_text(half, (*path, "template"), "template needs markup on both sides of {text}")


def _check_calls(table: Mapping[str, Any], path: KeyPath) -> None:
    _check_table(table, path, _CALLS)
    _check_names(table.get("parsers", "default"), (*path, "parsers"))
    _check_names(table.get("scenarios") or "default", (*path, "scenarios"))
    syntax = _required(table, path, "syntax", '"json"')
    if syntax not in SYNTAX_FIELDS:
        reason = f"unknown syntax {syntax!r}: {suggest(syntax, SYNTAX_FIELDS)}"
        raise DefinitionError((*path, "syntax"), reason)
    for other, keys in SYNTAX_FIELDS.items():
        for key in keys.keys() & table.keys() if other != syntax else ():
            raise DefinitionError((*path, key), f'{key} applies only with syntax = "{other}"')
    section, call = table.get("section", "{calls}"), table.get("call", "{arguments}")
    _check_template(section, (*path, "section"), needs=["calls"])
    _check_template(call, (*path, "call"), needs=["arguments"], may_have=_CALL_FIELDS)
    header = call.partition("{arguments}")[0]
    if syntax != "json-with-name" and "{name}" not in call:
        raise DefinitionError(
            (*path, "call"), 'call needs {name}, unless the syntax is "json-with-name"'
        )
    if syntax == "tagged" and "{name}" not in header:
        raise DefinitionError((*path, "call"), "tagged {arguments} need {name} before them")
    if not table.get("may_be_bare"):
        reason = "nothing marks the start of a call: give it a section, or set may_be_bare = true"
        _check_has_text(
            section.partition("{calls}")[0] + header.partition("{name}")[0], path, reason
        )
    for key in ("separator", "argument_separator"):
        _check_template(table.get(key, ""), (*path, key))
    for template in as_tuple(table.get("empty_call", [])):
        _check_template(template, (*path, "empty_call"), may_have=_CALL_FIELDS)
        if "name" not in fields_in(template):
            raise DefinitionError((*path, "empty_call"), "empty_call must have {name}")
    for key in ("in_brackets", "ignores_text_in_section"):
        if table.get(key) and not table.get("share_section"):
            raise DefinitionError((*path, key), f"{key} needs share_section = true")
    if table.get("builtin_tool_prefixes") and "name" not in fields_in(header):
        raise DefinitionError((*path, "call"), "builtin_tool_prefixes needs {name} in call")
    if table.get("ignores_text_in_section"):
        reason = "ignores_text_in_section needs markup at both ends of a section and before a call"
        for part in (*section.split("{calls}"), header.partition("{name}")[0]):
            _check_has_text(part, (*path, "ignores_text_in_section"), reason)
    _check_syntax(syntax, table, path)


def _check_syntax(syntax: str, table: Mapping[str, Any], path: KeyPath) -> None:
    if syntax == "tagged":
        for template in as_tuple(_required(table, path, "argument", "'<{key}>{value}</{key}>'")):
            fields = ("key", "type", "is_string")
            _check_template(template, (*path, "argument"), needs=["value"], may_have=fields)
            if "key" not in fields_in(template.partition("{value}")[0]):
                raise DefinitionError((*path, "argument"), "argument needs {key} before {value}")
    if "object" in table:
        _check_table(members := table["object"], (*path, "object"), dict.fromkeys(members, _TEXT))
        values = list(members.values())
        has_arguments = sum(map(values.count, ("{arguments}", "{arguments:string}"))) == 1
        if values.count("{name}") != 1 or not has_arguments:
            reason = 'object needs one key for "{name}" and one for "{arguments}"'
            raise DefinitionError((*path, "object"), reason)
        for value in values:
            _check_template(value, (*path, "object"), may_have=[*_CALL_FIELDS, "arguments"])
    if table.get("brackets", "()") not in ("()", "[]", "{}"):
        raise DefinitionError((*path, "brackets"), 'brackets must be "()", "[]" or "{}"')
    for key in ("assign", "comma"):
        if len(table.get(key, ",").strip()) != 1:
            raise DefinitionError((*path, key), f"{key} must be one character, and any spaces")
    if not table.get("quote", '"').strip():
        raise DefinitionError((*path, "quote"), "quote is empty")
