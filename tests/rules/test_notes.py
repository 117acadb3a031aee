"""The `compat` and `stall` notes: each comes only when it applies, and says what happened."""

import pytest

from streamcheck import check
from tests.rules.test_rules import text_only, usage
from tests.rules.test_wire_rules import recorded
from tests.streams import end, row, stream

HI = row(c="Hi")
TWO_CALLS = [row(name="f", args="{}"), row(name="g", args="{}", index=1)]
WANTS_USAGE = {"stream_options": {"include_usage": True}}


def notes(source, rule):
    return [finding.message for finding in check(source).findings if finding.rule == rule]


@pytest.mark.parametrize(
    ("request_", "ignores_it", "obeys_it"),
    [
        ({"parallel_tool_calls": False}, {"rows": TWO_CALLS}, {"rows": TWO_CALLS[:1]}),
        ({"include_reasoning": False}, {"rows": [row(r="Hm"), HI]}, {"rows": [HI]}),
        # Some servers count the stop token on top of the limit.
        ({"max_tokens": 5}, {"rows": [HI], "tail": usage(7)}, {"rows": [HI], "tail": usage(6)}),
        (WANTS_USAGE, {"rows": [HI]}, {"rows": [HI], "tail": usage(2)}),
    ],
)
def test_a_request_field_is_noted_only_if_the_server_ignored_it(request_, ignores_it, obeys_it):
    def ignored(rows, **settings):
        messages = notes(text_only(*rows, request=request_, **settings), "compat")
        return [each for each in messages if each.startswith("the server ignored")]

    assert len(ignored(**ignores_it)) == 1
    assert ignored(**obeys_it) == []


def test_missing_ids_are_noted_only_in_a_finished_stream():
    request = {"return_token_ids": True}
    assert notes(text_only(HI, request=request), "compat") == [
        "the server ignored return_token_ids: it sent no IDs"
    ]
    assert notes(stream(HI, ids=False, request=request), "compat") == []


def test_a_repeated_note_is_counted():
    again = {"delta": {"tool_calls": [{"index": 0, "id": "id0", "function": {}}]}}
    source = text_only(TWO_CALLS[0], *[row() | again] * 3, finish="tool_calls")
    [note] = [each for each in notes(source, "compat") if "ID is sent again" in each]
    assert note.endswith("and 2 more)")


def timed(*waits):
    """A recording with these waits before its chunks. Only the role's chunk has no text."""
    source = stream(*[row("a", c="a")] * (len(waits) - 2), end())
    return recorded(source, times=[sum(waits[: n + 1]) for n in range(len(waits))])


@pytest.mark.parametrize(
    ("waits", "expected"),
    [
        ([9, *[0.1] * 30], "9.0 s before this chunk: the request was queued"),
        ([0.1, 0.1, 9, *[0.1] * 30], "9.0 s before this chunk: the server was busy"),
        ([0.1, 0.1, 9, *[0.0] * 30], "a proxy is probably buffering"),
        ([0.1, 0.1, 0.1, 0.1, 9, 0.0, 0.0], "the server was busy"),
        ([0.1, 0.1, 9, 6, *[0.1] * 30], "also 1 shorter stall:"),
    ],
)
def test_a_stall_names_its_likely_cause(waits, expected):
    [note] = notes(timed(*waits), "stall")
    assert expected in note
