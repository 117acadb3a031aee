"""`twin-mismatch`: when a stream and its non-streamed twin are compared, and what counts."""

import pytest

from streamcheck import check
from tests.rules.test_rules import PORT, recorded, text_only, usage
from tests.streams import end, row, stream

GREEDY = {"temperature": 0}


def mismatches(source, message, **fields):
    """Return the chunk and message of each mismatch, or None if the rule was skipped."""
    report = check(recorded(source, twin={"message": message, **fields}))
    if any(skip.rule == "twin-mismatch" for skip in report.skipped):
        return None
    return [(f.chunk, f.message) for f in report.findings if f.rule == "twin-mismatch"]


def calls(arguments):
    return {"tool_calls": [{"id": "a", "function": {"name": "f", "arguments": arguments}}]}


@pytest.mark.parametrize(("request_", "is_compared"), [(GREEDY, True), ({}, False)])
def test_unless_both_have_ids_the_temperature_decides(request_, is_compared):
    source = stream(row("Hi", c="Hi"), end(), request=request_)
    assert bool(mismatches(source, {"content": "Ho"})) is is_compared


def test_a_stream_that_dropped_ids_is_compared_only_with_a_twin_that_has_the_rest():
    source = stream(row("Hi", c="Hi"), end(), tail=usage(3))
    first, last = source.token_ids(0)
    assert mismatches(source, {"content": "Ho"}, token_ids=[first, 99, last])
    assert mismatches(source, {"content": "Ho"}, token_ids=[98, 99, last]) is None
    assert mismatches(source, {"content": "Ho"}, token_ids=[first, 98, 99, last]) is None


def test_a_difference_in_the_text_is_reported_at_its_chunk_with_the_text_around_it():
    source = text_only(row(c="\nHigh tide is at "), row(c="noon"), row(c=" today."), request=GREEDY)
    [(chunk, message)] = mismatches(source, {"content": "High tide is at dusk today."})
    assert chunk == 3
    assert 'is at noon today." where' in message
    assert message.endswith('is at dusk today."')


def test_text_that_only_the_twin_has_is_reported_at_the_last_chunk():
    source = text_only(row(c="Hi"), request=GREEDY)
    assert [chunk for chunk, _ in mismatches(source, {"reasoning": "Hm", "content": "Hi"})] == [3]


def test_calls_are_compared_by_their_values():
    source = text_only(row(name="f", args=PORT), finish="tool_calls", request=GREEDY)
    assert mismatches(source, calls('{"port":"Oslo"}')) == []
    assert mismatches(source, calls('{"port": "Vigo"}')) == [
        (2, 'the non-streamed reply has other calls: f({"port": "Vigo"})')
    ]


def test_a_boolean_is_not_the_same_argument_as_a_number():
    source = text_only(row(name="f", args='{"on": 1}'), finish="tool_calls", request=GREEDY)
    assert mismatches(source, calls('{"on": 1.0}')) == []
    assert mismatches(source, calls('{"on": true}'))


def test_arguments_that_are_not_json_are_compared_as_text():
    source = text_only(row(name="f", args="{a"), finish="tool_calls", request=GREEDY)
    assert mismatches(source, calls("{a")) == []
    assert mismatches(source, calls("{b"))


def test_a_call_that_only_the_twin_has_is_reported_at_the_last_chunk():
    assert [chunk for chunk, _ in mismatches(text_only(request=GREEDY), calls(PORT))] == [2]


def test_the_finish_reasons_are_compared():
    source = text_only(row(c="Hi"), request=GREEDY)
    assert mismatches(source, {"content": "Hi"}, finish_reason="length") == [
        (3, 'the stream finishes with "stop", and the non-streamed reply with "length"')
    ]
