import json

import pytest

from streamcheck.model.output import Output
from streamcheck.wire import Reader
from tests.streams import sse


def event(**delta):
    return json.dumps({"choices": [{"index": 0, "delta": delta}]}, ensure_ascii=False)


def read(data):
    """Return the chunks, and check that one read and byte-by-byte reads give the same ones."""
    at_once, bytewise = Reader(), Reader()
    chunks = at_once.feed(data) + at_once.finish()
    fed = [chunk for n in range(len(data)) for chunk in bytewise.feed(data[n : n + 1])]
    assert fed + bytewise.finish() == chunks
    return chunks


@pytest.mark.parametrize("size", [1, 7, 60, 1000])
def test_feed_all_gives_the_same_numbers_and_times_as_feed(size):
    one_event = sse(event(content="a"))
    pieces = [one_event[at : at + size] for at in range(0, len(one_event), size)]
    for reads in (
        [one_event, one_event * 2, one_event],
        [one_event, *pieces, b": ping\n\n", one_event * 2],
    ):
        times, one_by_one = range(len(reads)), Reader()
        chunks = Reader().feed_all(reads, times)
        assert chunks == [c for at in times for c in one_by_one.feed(reads[at], at)]
        assert [(c.number, c.choices[0].chunk) for c in chunks] == [(n, n) for n in (1, 2, 3, 4)]
        assert (chunks[0].at, chunks[-1].at) == (0, times[-1])


CLEAN = sse(event(content="a\u2028\x85日"), event(content="b"), "[DONE]")


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        CLEAN.replace(b"\n\n", b"\n"),
        CLEAN.replace(b"data: ", b"data:"),
        CLEAN.replace(b"data: ", b": ping\n\nid: 1\nevent: message\ndata: "),
        CLEAN.replace(b'"delta": ', b'"delta":\ndata: '),
        CLEAN.replace(b'"delta": ', b'"delta":\ndata: ').replace(b"\n", b"\r\n"),
        CLEAN.removesuffix(b"\n\ndata: [DONE]\n\n"),
        CLEAN + b'data: {"choices": [{"del',
    ],
)
def test_variations_in_sse_framing_give_the_same_chunks(data):
    assert [(c.number, c.choices[0].delta.content) for c in read(data)] == [
        (1, "a\u2028\x85日"),
        (2, "b"),
    ]


@pytest.mark.parametrize(
    "delta",
    [
        {"reasoning": "a", "content": "b", "unknown": 1},
        {"reasoning_content": "a", "content": "b", "tool_calls": None},
        {"reasoning": "a", "reasoning_content": "a", "content": "b"},
        {"content": [{"thinking": [{"text": "a"}]}, {"type": "text", "text": "b"}]},
    ],
)
def test_each_shape_of_reasoning_and_content_is_read(delta):
    assert read(sse(event(**delta)))[0].choices[0].delta == ("a", "b", ())


@pytest.mark.parametrize(
    "data",
    [
        sse({"error": {"message": "dead"}}),
        sse({"error": "dead"}),
        sse({"object": "error", "message": "dead"}),
        b"event: error\ndata: dead\n\n",
        b'error: {"message": "dead"}\n\n',
    ],
)
def test_each_shape_of_error_is_read(data):
    assert [chunk.error for chunk in read(data)] == ["dead"]


def test_an_unreadable_event_keeps_its_number():
    chunks = read(sse("oops", {"choices": 3}, event(content="a")))
    assert [(c.number, bool(c.unreadable)) for c in chunks] == [(1, True), (2, True), (3, False)]


def test_calls_are_assembled_by_index_and_id():
    def call_event(index, arguments, call_id=None, name=None):
        function = {"name": name, "arguments": arguments}
        return event(tool_calls=[{"index": index, "id": call_id, "function": function}])

    events = [
        call_event(0, "{", "a", "f"),
        call_event(1, {}, "b", "g"),
        call_event(0, "}", "a", "f"),
        call_event(0, "{}", "c", "h"),
    ]
    reply = Output(0, [chunk.choices[0] for chunk in read(sse(*events))])
    assert [(c.id, c.name, c.arguments.text) for c in reply.calls] == [
        ("a", "f", "{}"),
        ("b", "g", "{}"),
        ("c", "h", "{}"),
    ]


@pytest.mark.parametrize(
    "odd_one",
    [
        {"model": "m", "choices": [{"index": 1, "delta": {"reasoning": "a"}, "token_ids": [1]}]},
        {"choices": [{"delta": {"reasoning": "", "reasoning_content": "a", "content": None}}]},
        {"choices": [{"delta": {"content": "a"}, "finish_reason": "stop"}]},
        {"choices": [{"delta": {"role": ""}}]},
        {"choices": [{"delta": {"content": "a"}}, {"index": 1, "delta": {"content": "b"}}]},
        {"choices": [{"index": 0}]},
        {"choices": [], "usage": {"completion_tokens": 3}},
        {"object": "error", "message": "dead", "choices": [{"delta": {}}]},
        {"message": "Forbidden"},
    ],
)
def test_a_long_run_of_text_gives_the_same_chunks_as_single_events(odd_one):
    _assert_same_as_single_reads(sse(json.dumps(odd_one)))


@pytest.mark.parametrize(
    "form",
    [
        b"data: %b\r\n",
        b"data: %b\r\n\n",
        b"data: %b\n",
        b"data: %b  ",
        b"data: \n%b\n\n",
        b"data:%b\n\n",
        b"event:%b\n\n",
        b":     %b\n\n",
        b"data: %b\n\ndata: [DONE]\n\n",
    ],
)
def test_so_does_one_with_an_event_that_is_framed_otherwise(form):
    _assert_same_as_single_reads(form % event(content="c").encode())


def _assert_same_as_single_reads(odd_read):
    reads = [*[sse(event(content="a"))] * 100, odd_read, *[sse(event(content="b"))] * 2]
    times = list(range(len(reads)))
    singly, together = Reader(), Reader()
    expected = [chunk for each in zip(reads, times, strict=True) for chunk in singly.feed(*each)]
    chunks = together.feed(reads[0], 0) + together.feed_all(reads[1:-1], times[1:-1])
    assert chunks + together.feed(reads[-1], times[-1]) == expected
