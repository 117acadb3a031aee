"""Finds the syntax in which a template writes a call's arguments."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from streamcheck.learning.markup import Markup
from streamcheck.learning.probes import (
    ID_PATTERN,
    KEY,
    NAME,
    NUMBER,
    ONE_CALL,
    OTHER_KEY,
    VALUE,
    Prober,
    call_with,
)
from streamcheck.learning.template import NotLearned
from streamcheck_parsers.formats import ArgumentSyntax, Json, JsonWithName, Pythonic, Tagged
from streamcheck_parsers.tags import as_template, fill_template

_ONE_ARGUMENT = ONE_CALL.calls[0].arguments
_KEY_PLACE = "\ue010"
_STRING_WORDS = {"true": "{is_string}", "string": "{type}", "str": "{type:str}"}
"""The field for an attribute, by the word that the attribute has for a string."""
_AWKWARD_STRING = f"{VALUE}\n<&{VALUE}"
_ESCAPED_STRING = f"{VALUE}\n&lt;&amp;{VALUE}"
_CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_PYTHONIC = re.compile(
    rf"""(?P<open>[(\[{{])\s*(?P<key_quote>["']?){KEY}(?P=key_quote)
    (?P<assign>\s*[^\w\s<"']\s*)(?P<quote>\S.*?){VALUE}(?P=quote)
    (?P<comma>\s*[^\w\s]\s*)(?P=key_quote){OTHER_KEY}(?P=key_quote)
    (?P=assign){NUMBER}\s*,?\s*(?P<close>[)\]}}])""",
    re.VERBOSE,
)


class Arguments(NamedTuple):
    syntax: ArgumentSyntax
    written: str = ""
    """The text for the arguments of `ONE_CALL`. It is empty for JSON, which is found by parsing."""

    def spans_in(self, text: str) -> list[tuple[int, int]]:
        """Return where each copy of `ONE_CALL` has what the `{arguments}` field stands for."""
        if self.written:
            return [found.span() for found in re.finditer(re.escape(self.written), text)]
        is_wanted = _is_call if isinstance(self.syntax, JsonWithName) else _ONE_ARGUMENT.__eq__
        return [(start, end) for start, end, value in _objects_in(text) if is_wanted(value)]


def with_call_shape(prober: Prober) -> Prober | None:
    """Return a prober whose calls the template writes, or None if it drops them in every shape."""
    written = []
    # An empty text may get markup of its own, and a template may print None as a word.
    turns = {each: replace(prober, no_content=each).turn(ONE_CALL) for each in ("", None)}
    prefers_none = VALUE in turns[None] and len(turns[None]) < len(turns[""])
    for no_content in (None, "") if prefers_none else ("", None):
        for as_string in (False, True):
            each = replace(prober, no_content=no_content, arguments_as_string=as_string)
            turn = each.turn(ONE_CALL)
            if VALUE in turn and NAME not in turn and re.search(ID_PATTERN, turn):
                each = replace(each, name_in_id=True)
            # A template that expects a string prints an object as Python does. One that prints
            # the whole call in that way would put a string in Python's quotes.
            as_python = repr(json.dumps(_ONE_ARGUMENT) if as_string else _ONE_ARGUMENT)
            if VALUE in turn and as_python not in turn:
                return each
            written += [each] if VALUE in turn else []
    return next(iter(written), None)


def find_syntax(prober: Prober, markup: Markup) -> Arguments:
    objects = [value for _, _, value in _objects_in(prober.turn(ONE_CALL))]
    if call := next(filter(_is_call, objects), None):
        members = ((key, _member_template(value)) for key, value in call.items())
        return Arguments(JsonWithName(tuple((k, v) for k, v in members if v is not None)))
    if _ONE_ARGUMENT in objects:
        return Arguments(Json())
    return _pythonic(prober) or _tagged(prober, markup)


def _objects_in(text: str) -> Iterator[tuple[int, int, Any]]:
    """Yield each JSON object with its start and end, also those that are inside another."""
    decoder = json.JSONDecoder()
    for found in re.finditer(r'\{\s*"', text):
        with suppress(ValueError, RecursionError):
            value, end = decoder.raw_decode(text, found.start())
            yield found.start(), end, value


def _is_call(value: dict[str, Any]) -> bool:
    templates = [_member_template(each) or "" for each in value.values()]
    return "{name}" in templates and any(each.startswith("{arguments") for each in templates)


def _member_template(value: object) -> str | None:
    if value == _ONE_ARGUMENT:
        return "{arguments}"
    if value in (0, 1, "0", "1") and not isinstance(value, bool):
        return "{index}" if value in (0, "0") else "{number}"
    if not isinstance(value, str):
        return None
    if KEY in value and VALUE in value:
        return "{arguments:string}"
    return re.sub(ID_PATTERN, "{id}", as_template(value)).replace(NAME, "{name}")


def _pythonic(prober: Prober) -> Arguments | None:
    found = _PYTHONIC.search(prober.turn(call_with(**{KEY: VALUE, OTHER_KEY: NUMBER})))
    if not found or _CLOSING_BRACKETS[found["open"]] != found["close"]:
        return None
    quote = None if found["quote"] in "\"'" else found["quote"]
    comma = re.sub(r"\s+", " ", found["comma"])
    syntax = Pythonic(found["open"] + found["close"], found["assign"], comma, quote)
    start, end = (re.escape(found[name]) for name in ("open", "close"))
    one = re.search(
        rf"""{start}\s*["']?{KEY}.*?{VALUE}{re.escape(found["quote"])}\s*,?\s*{end}""",
        prober.turn(ONE_CALL),
    )
    return Arguments(syntax, one[0]) if one else None


def _tagged(prober: Prober, markup: Markup) -> Arguments:
    for_string, separator = _argument_template(prober, markup, VALUE)
    written = fill_template(for_string, key=KEY, value=VALUE)
    if not separator.strip():  # Whitespace before the next argument is the value's padding.
        for_string, separator = for_string + separator, ""
    syntax = Tagged((for_string,), separator=as_template(separator))
    with suppress(NotLearned):
        for_number, space = _argument_template(prober, markup, NUMBER)
        syntax = _with_other_types(syntax, for_number + ("" if separator else space))
    with suppress(NotLearned):
        # A string that needs it may get more markup, such as CDATA.
        wrapped, _ = _argument_template(prober, markup, _AWKWARD_STRING)
        if len(wrapped.strip()) > len(for_string.strip()):
            syntax = syntax._replace(templates=(*syntax.templates, wrapped))
    syntax = syntax._replace(
        list_item_key=_list_item_key(prober, for_string),
        escapes_values=_ESCAPED_STRING in prober.turn(call_with(**{KEY: _AWKWARD_STRING})),
    )
    return Arguments(syntax, written)


def _argument_template(prober: Prober, markup: Markup, value: object) -> tuple[str, str]:
    """Return the template for an argument with this value, and what separates two arguments."""
    turn = prober.turn(call_with(**{KEY: value, OTHER_KEY: value}))
    text = turn.replace(KEY, _KEY_PLACE).replace(OTHER_KEY, _KEY_PLACE)
    match text.split(str(value)):
        case [first, second, after] if _KEY_PLACE in first and _KEY_PLACE in second:
            before, _, middle = first.rpartition(_KEY_PLACE)
            between = second.rpartition(_KEY_PLACE)[0]
        case _:
            raise NotLearned("the arguments are not JSON, and are not keys followed by values")
    end, separator, start = markup.split_joint(before.rpartition(NAME)[2], between, after)
    template = f"{as_template(f'{start}{_KEY_PLACE}{middle}')}{{value}}{as_template(end)}"
    return template.replace(_KEY_PLACE, "{key}"), separator


def _with_other_types(syntax: Tagged, for_number: str) -> Tagged:
    """Account for the difference between the templates for a string and for a number."""
    [for_string] = syntax.templates
    if for_string == for_number:
        return syntax
    for quoted in ('"{value}"', "'{value}'"):
        if quoted in for_string and quoted not in for_number:
            unquoted = for_string.replace(quoted, "{value}")
            syntax = syntax._replace(templates=(unquoted,), quotes_strings=True)
            return _with_other_types(syntax, for_number)
    string_words, number_words = (re.findall(r"\w+|\W", each) for each in (for_string, for_number))
    differing = [
        n for n, (a, b) in enumerate(zip(string_words, number_words, strict=False)) if a != b
    ]
    if len(string_words) == len(number_words) and len(differing) == 1:
        word = string_words[differing[0]]
        if word in _STRING_WORDS:
            string_words[differing[0]] = _STRING_WORDS[word]
            return syntax._replace(templates=("".join(string_words),))
    return syntax._replace(templates=(for_string, for_number))


def _list_item_key(prober: Prober, template: str) -> str | None:
    """Return the key of a list's items, if the template writes them as tags too."""
    opening = template.partition("{value}")[0]
    before, _, after = (re.escape(fill_template(part)) for part in opening.partition("{key}"))
    item = re.search(
        rf"{KEY}{after}{before}(\w+){after}{VALUE}", prober.turn(call_with(**{KEY: [VALUE]}))
    )
    return item[1] if item else None
