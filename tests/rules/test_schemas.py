"""A request's schema is checked rightly, and no schema holds up a check."""

import json
import time

import pytest

from streamcheck import check
from streamcheck.rules.schemas import checker
from streamcheck.rules.schemas.checker import SchemaChecker
from tests.events import ROLE, call, chat, saved
from tests.streams import found

SLOW, ALMOST = "^(a|aa)+$", "a" * 80 + "!"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


@pytest.fixture
def _short_limit(monkeypatch):
    monkeypatch.setattr(checker, "TIME_LIMIT_SECONDS", 0.2)
    SchemaChecker().check("1", {"type": "integer"})  # This does the slow imports.


def doubling(keyword, leaf, **root):
    """A schema in which each of 60 levels refers twice to the next."""
    levels = {f"l{n}": {keyword: [{"$ref": f"#/$defs/l{n + 1}"}] * 2} for n in range(60)}
    return {**root, "$ref": "#/$defs/l0", "$defs": {**levels, "l60": leaf}}


@pytest.mark.usefixtures("_short_limit")
@pytest.mark.parametrize(
    ("value", "schema"),
    [
        (ALMOST, {"pattern": SLOW}),
        ({ALMOST: 1}, {"patternProperties": {SLOW: {}}}),
        ({ALMOST: 1}, {"additionalProperties": False, "patternProperties": {SLOW: {}}}),
        ({ALMOST: 1}, {"unevaluatedProperties": False, "patternProperties": {SLOW: {}}}),
        ({ALMOST: 1}, {"propertyNames": {"pattern": SLOW}}),
        ([ALMOST], {"items": {"$schema": DRAFT_7, "pattern": SLOW}}),
        ([ALMOST], {"$schema": DRAFT_7, "items": {"$ref": "#"}, "pattern": SLOW}),
        ("a", {"pattern": "((a{1000}){1000}){1000}"}),
        ("a", {"pattern": "(" * 40 + "ab" + ")+" * 40}),
        ("a", doubling("anyOf", {"type": "integer"})),
        ("a", doubling("allOf", {})),
        ({}, doubling("allOf", {}, unevaluatedProperties=False)),
        ("a", {"$ref": "#"}),
        ("a", {"pattern": "("}),
        ("a", "not a schema"),
    ],
)
def test_a_schema_that_would_never_finish_is_not_checked(value, schema):
    started = time.process_time()
    violation, not_checked = SchemaChecker().check(json.dumps(value), schema)
    assert (violation, bool(not_checked)) == (None, True)
    assert time.process_time() - started < 2


@pytest.mark.parametrize(
    ("schema", "fits", "breaks"),
    [
        ({"pattern": r"^(\w+\s?)*$"}, "a b", "A long title for the northern region board!"),
        ({"pattern": r"^\p{L}{2,}$"}, "日本", "42"),
        ({"pattern": "^[0-9a-f]{8}(-[0-9a-f]{4}){3}$"}, "0123abcd-0000-1111-2222", "0123abcd"),
        ({"patternProperties": {"^n_": {"type": "integer"}}}, {"n_a": 1, "b": ""}, {"n_a": ""}),
        ({"patternProperties": {"^n_": {}}, "additionalProperties": False}, {"n_a": 1}, {"b": 1}),
        ({"properties": {"a": {}}, "unevaluatedProperties": False}, {"a": 1}, {"b": 1}),
        ({"uniqueItems": True}, [{"a": n} for n in range(20_000)], [{"a": 1}, {"a": 1}]),
        ({"multipleOf": 0.01}, 19.99, 19.995),
        ({"type": "string", "nullable": True}, None, 1),
        ({"$schema": DRAFT_7, "items": [{"type": "string"}]}, ["a", 1], [1]),
        ({"properties": {"$schema": {"type": "string"}}}, {"$schema": ""}, {"$schema": 1}),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_ordinary_schema_is_checked(schema, fits, breaks):
    assert SchemaChecker().check(json.dumps(fits), schema) == (None, None)
    assert SchemaChecker().check(json.dumps(breaks), schema).violation


def test_a_remote_reference_is_never_fetched(server):
    server.routes["/schema"] = 200, {"type": "integer"}
    assert SchemaChecker().check('"a"', {"$ref": f"{server.url}/schema"}).not_checked
    assert server.requests == []


@pytest.mark.usefixtures("_short_limit")
def test_the_limit_is_for_the_whole_stream():
    schema = {"additionalProperties": {"pattern": SLOW}}
    request = {
        "tools": [{"function": {"name": "get_tide", "parameters": schema}}],
        "response_format": {"type": "json_schema", "schema": schema},
    }
    values = [json.dumps({f"k{n}": ALMOST}) for n in range(30)]
    calls = [call(n, f"id{n}", arguments=value) for n, value in enumerate(values)]
    answers = [chat("stop", content=v, choice={"index": n}) for n, v in enumerate(values, 1)]
    started = time.process_time()
    report = check(saved(ROLE, *calls, chat("tool_calls"), *answers, request=request))
    assert time.process_time() - started < 2
    assert found(report) == []
    too_slow = {skip.rule for skip in report.skipped if "was not checked" in skip.why}
    assert too_slow == {"wrong-arguments", "invalid-output"}
