import json

import pytest

import streamcheck
from streamcheck import StreamcheckError
from streamcheck.analysis.session import Session
from streamcheck.recording.reader import read_recording
from streamcheck.sources.samples import DEFAULT, read_sample
from tests.streams import found

DATA = read_sample(DEFAULT)
HEADER, *REST = DATA.splitlines(keepends=True)


def test_a_recording_truncated_anywhere_opens_up_to_there():
    whole = read_recording(DATA, "").chunks
    counts = []
    for length in range(len(HEADER), len(DATA), 7):
        stream = read_recording(DATA[:length], "")
        assert stream.chunks == whole[: len(stream.chunks)]
        assert {rule for rule, *_ in found(streamcheck.check(stream))} <= {
            "aborted",
            "marker-leak",
            "lost-text",
        }
        counts.append(len(stream.chunks))
    assert counts == sorted(counts)
    assert set(counts) == set(range(len(whole) + 1))


def test_unknown_records_and_fields_are_ignored():
    data = b"".join([HEADER, b'{"type": "later", "x": 1}\n\n', *REST])
    data = data.replace(b'"type":"wire"', b'"type":"wire","later":1')
    assert read_recording(data, "").chunks == read_recording(DATA, "").chunks


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (json.dumps({"type": "streamcheck", "format": 3}).encode(), "format 3.*upgrade"),
        (b"".join([HEADER, b"oops\n", *REST]), "line 2 .* damaged"),
        (HEADER + b'{"type": "wire", "at": "noon"}', "line 2 .* damaged"),
        (DATA + DATA, "second recording"),
        (HEADER + b'{"type": "Wire", "at": 0, "text": "x"}', "line 2 .* damaged.*Wire"),
    ],
    ids=["newer", "not JSON", "wrong type", "two", "mangled kind"],
)
def test_what_cannot_be_read_is_named(data, words):
    with pytest.raises(StreamcheckError, match=words):
        read_recording(data, "")


def test_true_steps_outrank_the_rebuilt_ones():
    lines = [
        {"type": "streamcheck", "format": 1, "dialect": "chat"},
        {"type": "request", "body": {}},
        {"type": "prompt", "token_ids": [1], "skip_special_tokens": True},
        {"type": "tokens", "source": "s", "tokens": [{"id": 1, "text": "ab"}]},
        {"type": "step", "at": 0, "token_ids": [1], "text": "ab"},
        {"type": "step", "at": 0, "token_ids": [1], "text": "a"},
        {"type": "step", "at": 0, "token_ids": [1], "text": "bab", "finish_reason": "length"},
    ]
    stream = read_recording("\n".join(map(json.dumps, lines)).encode(), "")
    [replay] = streamcheck.replay(stream, "none").replays
    assert [step.text for step in replay.steps] == ["ab", "a", "bab"]
    assert found(replay) == []
    assert Session().analyse(stream).steps_differ_at == 2
