"""The forgiving parser, and the whole reader on damaged and re-saved text."""

import json
import pprint

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamcheck import StreamcheckError, check
from streamcheck.model.stream import Stream
from streamcheck.sources.pasted.values import parse_value
from streamcheck.sources.saved import read_saved_file
from tests.sources import (
    test_logs,
    test_parts,
    test_plain_output,
    test_quoting_errors,
    test_replies,
    test_several_streams,
)
from tests.streams import FAMILIES

TEXT = st.text(st.characters(codec="utf-8"), max_size=12)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
    max_leaves=12,
)
EXAMPLES = {
    **test_parts.FORMS,
    **test_replies.PIECES,
    **{name: test_several_streams.ARCHIVES[name] for name in ("folded YAML", "HAR")},
    "error": test_quoting_errors.OUTPUT_ERRORS["llama.cpp"].format(test_quoting_errors.CALL),
    "plain output": test_plain_output.OUTPUT,
    "vLLM's log": "".join(test_logs.vllm("<think>Five.</think>Yes", "[reasoning: Fi]", "Yes")),
    "llama.cpp's log": "".join(test_logs.task(0, *test_logs.TOKENS)),
}


@given(VALUES)
def test_what_python_prints_is_read_back(value):
    for text in (repr([value]), pprint.pformat([value], width=10), f"[{json.dumps(value)},]"):
        parsed = parse_value(text)
        assert (parsed.value, parsed.is_damaged, parsed.shortened_keys) == ([value], False, set())


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (
            "A(b=<Role.USER: 'user'>, c=<Client object at 0x7f>, d=Unset())",
            {"b": "user", "c": None, "d": None},
        ),
        ('A { b: Some("c"), d: None }', {"b": "c", "d": None}),
        ("{ a: 'b'... 90 more characters, c: [ 1, ... 5 more items ] }", {"a": "b…", "c": [1]}),
        ('{"a": {"b": "c', {"a": {"b": "c…"}}),
    ],
)
def test_other_prints(text, value):
    assert parse_value(text).value == value


@pytest.mark.parametrize("name", EXAMPLES)
def test_saved_again(paste, name):
    text = EXAMPLES[name]
    expected = paste(text)
    for line_end in ("\r\n", "\r"):
        for encoding in ("utf-8-sig", "utf-16", "utf-32"):
            assert paste(f"{text}\n\n".replace("\n", line_end).encode(encoding)) == expected
    for margin in ("    ", "\t", "> ", "\xa0\xa0"):
        assert paste("".join(f"{margin}{line}\n" for line in text.split("\n"))) == expected


@settings(max_examples=500)
@given(st.data())
def test_damaged_text_is_read_or_refused(data):
    text, other = (data.draw(st.sampled_from(list(EXAMPLES.values()))) for _ in range(2))
    start, stop, at = (data.draw(st.integers(0, len(text))) for _ in range(3))
    inserted = data.draw(
        st.sampled_from(["", "...", "\n", '"', "'", "}", "[", other[at : at + 40]])
    )
    try:
        found = read_saved_file((text[:start] + inserted + text[stop:]).encode(), "", FAMILIES)
    except StreamcheckError:
        return
    assert found
    assert all(check(each).choices for each in found if isinstance(each, Stream))
