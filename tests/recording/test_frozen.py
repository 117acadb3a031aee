"""Every release must open these files, so they never change."""

import json
from pathlib import Path
from typing import get_args

import pytest

import streamcheck
from streamcheck.model.inputs import RecordedStep
from streamcheck.model.stream import Ending, Stream
from streamcheck.recording.reader import read_recording
from streamcheck.recording.records import AnyRecord
from streamcheck_parsers.boundary import Step, Token

WIRE, STEPS, FAMILY = (
    Path(__file__).with_name(f"format-1-{kind}.jsonl") for kind in ("wire", "steps", "family")
)
REPLY, REFUSAL = (Path(__file__).with_name(f"format-2-{k}.jsonl") for k in ("reply", "refusal"))


def contents(loaded):
    return loaded.chunks if isinstance(loaded, Stream) else loaded.steps


def test_they_hold_every_kind_of_record():
    lines = b"".join(map(Path.read_bytes, (WIRE, STEPS, FAMILY, REPLY, REFUSAL))).splitlines()
    kinds = {kind.__struct_config__.tag for kind in get_args(AnyRecord)}
    assert {json.loads(line)["type"] for line in lines} == kinds


def test_format_2():
    reply, refusal = streamcheck.check(REPLY), streamcheck.check(REFUSAL)
    assert (reply.choices[0].content, reply.findings) == ("Hello", [])
    assert [f.message for f in refusal.findings] == ["the request got HTTP 429: Slow down"]


def test_format_1_with_a_family():
    report = streamcheck.replay(FAMILY, "reference")
    assert report.family == "pier"
    assert [f.rule for f in report.findings if f.severity == "error"] == ["marker-leak"]
    [choice] = report.replays[0].choices
    assert (choice.reasoning, choice.content) == ("Hm.", "Hi")


def test_format_1_of_a_server():
    stream = streamcheck.load(WIRE)
    assert [chunk.at for chunk in stream.chunks] == [0.25, 0.75, 1.0]
    assert (stream.server_version, stream.server_parser) == ("0.20.0", "none")
    assert (stream.prompt.text, stream.request.stop_strings, stream.ending) == (
        "Hi",
        ["X"],
        Ending("server"),
    )
    assert stream.token_table[2] == Token(2, b"<|im_end|>", added=True, special=True)
    assert stream.token_table.decode(stream.token_ids(0)) == "café<|im_end|>"
    assert stream.rendered_prompt_ids == [1]
    report = streamcheck.check(stream)
    assert (report.choices[0].content, report.findings) == ("café", [])
    assert [skip.rule for skip in report.skipped] == ["token-count"]


def test_format_1_of_steps():
    stream = streamcheck.load(STEPS)
    assert (stream.prompt_ids, stream.skips_special_tokens, stream.model) == ([1], True, "m")
    assert stream.saved_what_if == "stream interval 2"
    assert [step._replace(at=0) for step in stream.steps] == [
        RecordedStep(1, 1, Step((1,), "Hi"), None, 0),
        RecordedStep(2, 1, Step((2,), "", "stop"), "X", 0),
    ]
    assert stream.ending == Ending("client", "saved")


@pytest.mark.parametrize("path", [WIRE, STEPS], ids=["wire", "steps"])
def test_a_recording_truncated_at_any_byte_opens_up_to_there(path):
    data = path.read_bytes()
    whole = contents(read_recording(data, ""))
    for length in range(data.index(b"\n"), len(data)):
        stream = read_recording(data[:length], "")
        lines = read_recording(data[: data.rfind(b"\n", 0, length + 1)], "")
        assert contents(stream) == contents(lines) == whole[: len(contents(stream))]
        assert streamcheck.check(stream).source == ""


def test_a_recording_truncated_in_its_first_line_gets_an_error_message(tmp_path):
    header = WIRE.read_bytes().partition(b"\n")[0]
    for length in range(len(header)):
        (tmp_path / "cut").write_bytes(header[:length])
        with pytest.raises(streamcheck.StreamcheckError, match=r"empty|not a stream|line 1 "):
            streamcheck.load(tmp_path / "cut")


def test_a_whole_last_line_that_is_damaged_is_not_taken_for_a_truncation():
    with pytest.raises(streamcheck.StreamcheckError, match=r"line 7 .* damaged"):
        read_recording(STEPS.read_bytes().replace(b'"saved"}', b'"saved",}'), "")


def test_a_long_recording_names_the_damaged_line():
    lines = STEPS.read_bytes().splitlines(keepends=True)
    data = b"".join([*lines[:4], *[lines[4]] * 5000, b"oops\n", *lines[4:]])
    with pytest.raises(streamcheck.StreamcheckError, match=r"line 5005 .* damaged"):
        read_recording(data, "")
    assert len(read_recording(data.replace(b"oops\n", b"")[:-9], "").steps) == 5002
