"""The replies that every sweep tries. Each has one difficulty, so that no fault hides another."""

import json
from collections.abc import Iterator
from typing import Any, get_args

from msgspec.structs import replace

from streamcheck.model.intended import Defect, IntendedCall, IntendedReply, Style
from streamcheck_parsers.family import Family
from streamcheck_parsers.formats import CallFormat

PLAIN_THOUGHT, PLAIN_TEXT = "Hm.", "Ok."
PLAIN_NAME, PLAIN_KEY, PLAIN_VALUE = "get_tide", "port", "Brest"
PLAIN_CALL = IntendedCall(PLAIN_NAME, {PLAIN_KEY: PLAIN_VALUE})
SECOND_CALL = IntendedCall(PLAIN_NAME, {PLAIN_KEY: "Vigo"})
_EMPTY_CALL = IntendedCall("get_time")

VALUES: dict[str, Any] = {
    "number-zero": 0,
    "number-negative": -5,
    "number-fraction": 12.75,
    "number-exponent": -2.5e-07,
    "number-large": 2**53 + 1,
    "true": True,
    "false": False,
    "null": None,
    "list-empty": [],
    "list-of-strings": ["a, b", "c]"],
    "list-of-numbers": [1, -2.5],
    "list-mixed": [True, None, "7", [[]]],
    "list-of-objects": [{"at": 1}, {"at": 2}],
    "object-empty": {},
    "object-nested": {"at": {"pier": {"open": False}}},
    "object-like-a-call": {"name": "get_time", "arguments": {"at": "noon"}},
    "string-empty": "",
    "string-digits": "007",
    "string-number": "1.50",
    "string-true": "true",
    "string-null": "null",
    "string-none": "none",
    "string-json": '{"at": [1]}',
    "string-quoted": '"Brest"',
    "string-apostrophe": "l'Aber",
    "string-backslashes": "C:\\new\\u0041\\",
    "string-lines": "one\n\n\ttwo",
    "string-spaces-around": "  Brest ",
    "string-wide": "é 日本 🦀",
    "string-brackets": "a}, b]) {c",
    "string-code": 'if a[0] < b:\n    f(x="y")',
    "string-markup": '<a href="x">b &amp; c</a>',
    "string-fence": "```json\n{}\n```",
    "string-ends-like-a-tag": "a </",
    "string-long": "The tide comes in. " * 60 + "It goes out.",
}
"""Every JSON type at its edges, and the strings that look like another type or like markup."""

_NULL = {"type": "null"}
TYPED_VALUES: dict[str, tuple[Any, dict[str, Any]]] = {
    "any-of-integer": (5, {"anyOf": [{"type": "integer"}, _NULL]}),
    "any-of-null": (None, {"anyOf": [{"type": "integer"}, _NULL]}),
    "any-of-list": (["a"], {"anyOf": [{"type": "array", "items": {"type": "string"}}, _NULL]}),
    "any-of-digits": ("29200", {"anyOf": [{"type": "string"}, _NULL]}),
    "one-of-word": ("north", {"oneOf": [{"type": "integer"}, {"type": "string"}]}),
    "nullable": (True, {"type": ["boolean", "null"]}),
    "enum-of-strings": ("2", {"type": "string", "enum": ["1", "2"]}),
    "enum-of-numbers": (2, {"enum": [1, 2]}),
    "ref": ({"at": 1}, {"$ref": "#/$defs/value"}),
}
"""Values whose schemas are not one plain type. None of them fits its schema in two ways."""

TOOL_NAMES = {
    "hyphen": "get-tide",
    "double-underscore": "mcp__Tides__getTide2",
    "digit-first": "3d_chart",
    "one-letter": "f",
    "longest": "get_the_time_and_height_of_the_next_high_tide_at_the_port_in_utc",
    "like-markup": "function",
}
"""The API allows up to 64 letters, digits, underscores and hyphens."""

KEYS = {"name": "name", "arguments": "arguments", "hyphen": "time-zone", "wide": "港"}

PROSE = {
    "wide": "Marée 高潮 🌊 haute.",
    "lines": "One.\n\n- two\n    three",
    "code": 'Run `f(a=1)`:\n```json\n{"port": [1]}\n```',
    "markup": "Use <b>a</b> &amp; <br/>, not <|x|>.",
    "starts-with-bracket": "[1] says noon.",
    "starts-with-brace": "{noon} is the time.",
    "json": '{"port": "Brest"}',
    "one-token": "Yes",
    "long": "The tide comes in. " * 60 + "It goes out.",
}


def catalogue(family: Family, call_format: CallFormat | None) -> dict[str, IntendedReply]:
    """Return the replies by name. Not every format can express them all."""
    replies = [
        *((f"text-{name}", IntendedReply(content=text)) for name, text in PROSE.items()),
        *_reasoning(family),
        *_unfinished_markers(family, call_format),
        *_arguments(),
        *_several_calls(),
        *_styles(),
        *_requests(),
        *_malformed(),
    ]
    return dict(replies)


_Named = Iterator[tuple[str, IntendedReply]]


def _calling(*calls: IntendedCall, **fields: Any) -> IntendedReply:
    return IntendedReply(calls=calls, **fields)


def _reasoning(family: Family) -> _Named:
    for name in ("wide", "lines", "code", "markup"):
        yield f"reasoning-{name}", IntendedReply(PROSE[name], PLAIN_TEXT)
    yield "reasoning-empty", IntendedReply("", PLAIN_TEXT)
    if family.thinking_off_suffix is not None:
        yield "thinking-off-call", _calling(PLAIN_CALL)


def marker_beginnings(marker: str) -> dict[str, str]:
    """Return the first character of a marker, and all of it but the last."""
    return {"first-character": marker[0], "most": marker[:-1].rstrip()} if marker[1:] else {}


def opening_marker(family: Family, call_format: CallFormat | None) -> str:
    """Return the marker for which a parser must watch the content."""
    markers = [*(call_format.markers if call_format else ()), *family.markers]
    start = call_format.section_start if call_format else ""
    whole = (token for marker in markers for token in family.marker_tokens if token in marker)
    first = next((token for token in family.marker_tokens if start.startswith(token)), None)
    return first or start or next(whole, "")


def _unfinished_markers(family: Family, call_format: CallFormat | None) -> _Named:
    """A parser must hold back what could start a marker, and send it when it does not."""
    for name, start in marker_beginnings(opening_marker(family, call_format)).items():
        yield f"marker-{name}-at-end", IntendedReply(content=f"Ok {start}")
        yield f"marker-{name}-in-text", IntendedReply(content=f"Ok {start} then.")
        yield f"marker-{name}-before-call", _calling(PLAIN_CALL, content=f"Ok {start}")
    end_marker = family.reasoning[0].end_marker.strip() if family.reasoning else ""
    for name, start in marker_beginnings(end_marker.partition("><")[0]).items():
        yield f"marker-{name}-in-reasoning", IntendedReply(f"Hm {start}", PLAIN_TEXT)


def _arguments() -> _Named:
    for name, value in VALUES.items():
        yield name, _calling(IntendedCall(PLAIN_NAME, {PLAIN_KEY: value}))
    for name, (value, schema) in TYPED_VALUES.items():
        call = IntendedCall(PLAIN_NAME, {PLAIN_KEY: value}, {PLAIN_KEY: schema})
        yield f"schema-{name}", _calling(call)
    for name, tool in TOOL_NAMES.items():
        yield f"name-{name}", _calling(replace(PLAIN_CALL, name=tool))
    for name, key in KEYS.items():
        yield f"key-{name}", _calling(IntendedCall(PLAIN_NAME, {key: PLAIN_VALUE}))
    several = {"days": 10, PLAIN_KEY: PLAIN_VALUE, "ports": ["Vigo"], "metric": True}
    yield "several-arguments", _calling(IntendedCall(PLAIN_NAME, several))


def _several_calls() -> _Named:
    other = IntendedCall("add_note", {PLAIN_KEY: 8080})
    yield "calls-identical", _calling(PLAIN_CALL, PLAIN_CALL)
    yield "calls-three", _calling(PLAIN_CALL, other, SECOND_CALL)
    yield "calls-empty-first", _calling(_EMPTY_CALL, PLAIN_CALL)
    yield "calls-empty-last", _calling(PLAIN_CALL, _EMPTY_CALL)
    # The eleventh call is the first whose index has two digits.
    yield "calls-eleven", _calling(*(IntendedCall("f", {"a": n}) for n in range(11)))
    yield "text-then-calls", _calling(PLAIN_CALL, SECOND_CALL, content=PLAIN_TEXT)
    yield "call-then-text", _calling(PLAIN_CALL, after=PLAIN_TEXT)


def _styles() -> _Named:
    nested = IntendedCall(PLAIN_NAME, {PLAIN_KEY: "Brest", "days": [1, 2]})
    replies: dict[Style, IntendedReply] = {
        "ascii-json": _calling(IntendedCall(PLAIN_NAME, {PLAIN_KEY: "é🦀"})),
        "newline-between-calls": _calling(PLAIN_CALL, SECOND_CALL),
        "no-newlines": _calling(PLAIN_CALL, SECOND_CALL),
    }
    for style in get_args(Style):
        yield style, replace(replies.get(style, _calling(nested)), style=style)
    yield "no-newlines-around-reasoning", IntendedReply("Hm.", "Ok.", style="no-newlines")


def _requests() -> _Named:
    yield "tool-choice-auto", _calling(PLAIN_CALL, request="auto")
    yield "tool-choice-none", IntendedReply(content=PLAIN_TEXT, request="none")
    for kind in ("named", "named-arguments", "named-list", "required", "required-list"):
        calls = (PLAIN_CALL, SECOND_CALL) if kind == "required-list" else (PLAIN_CALL,)
        yield f"tool-choice-{kind}", _calling(*calls, request=kind)
        yield f"tool-choice-{kind}-thinking", _calling(*calls, reasoning="Hm.", request=kind)
    # Some grammars demand a newline before the markup, and the others forbid one.
    for kind in ("named", "required"):
        reply = _calling(PLAIN_CALL, request=kind, style="leading-newline")
        yield f"tool-choice-{kind}-newline", reply
    awkward = IntendedCall(PLAIN_NAME, {PLAIN_KEY: 'a}, "b" {', "at": {"days": [1]}})
    yield "tool-choice-required-list-nested", _calling(awkward, request="required-list")
    yield "single-call", _calling(PLAIN_CALL, SECOND_CALL, request="single-call")
    yield "hidden-reasoning", IntendedReply("Hm.", PLAIN_TEXT, request="hidden-reasoning")
    yield "hidden-reasoning-call", _calling(PLAIN_CALL, reasoning="Hm.", request="hidden-reasoning")
    record = json.dumps({"name": "Brest", "parameters": {"depth": 7}})
    yield "json-object", IntendedReply(content=record, request="json-object")
    yield "json-schema", IntendedReply("Hm.", record, request="json-schema")
    yield "no-tools", IntendedReply(content=PLAIN_TEXT, request="no-tools")
    yield "after-tool-result", IntendedReply("Hm.", PLAIN_TEXT, request="after-tool-result")
    yield "after-tool-result-call", _calling(SECOND_CALL, request="after-tool-result")


def _malformed() -> _Named:
    call = IntendedCall(PLAIN_NAME, {PLAIN_KEY: PLAIN_VALUE, "unit": "metres"})
    replies: dict[Defect, IntendedReply] = {
        "unclosed-reasoning": IntendedReply("The table will know."),
        "reasoning-closed-twice": IntendedReply("The table will know.", "High tide at noon."),
        "quoted-marker": IntendedReply(content="High tide at noon."),
    }
    for defect in get_args(Defect):
        yield f"malformed-{defect}", replace(replies.get(defect, _calling(call)), defect=defect)
