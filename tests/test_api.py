import inspect

import pytest

import streamcheck
from tests.rig.script import TOOLS, call
from tests.streams import sse


def test_the_public_names():
    assert set(streamcheck.__all__) == {
        "load",
        "check",
        "replay",
        "parse",
        "sweep",
        "assert_no_faults",
        "Session",
        "StreamcheckError",
        *["Report", "ReplayReport", "Choice", "ToolCall", "FindingReport", "DiagnosisReport"],
        *["SweepReport", "FaultReport"],
    }


def test_parse():
    text = "Look it up.\n</think>\n\nOne moment.\n" + call("get_tide", port="Oslo")
    reply = streamcheck.parse(text, parser="qwen3", tools=TOOLS, prompt="<think>\n")
    assert (reply.reasoning, reply.content) == ("Look it up.", "One moment.")
    assert [(c.name, c.arguments) for c in reply.tool_calls] == [("get_tide", '{"port": "Oslo"}')]


def test_check_takes_a_name_or_a_loaded_stream():
    assert streamcheck.check("stop-leak") == streamcheck.check(streamcheck.load("stop-leak"))


def test_load_takes_the_request_as_a_mapping(tmp_path):
    path = tmp_path / "saved.sse"
    path.write_bytes(sse({"choices": [{"delta": {"content": "a END"}, "finish_reason": "stop"}]}))
    report = streamcheck.check(streamcheck.load(path, request={"stop": "END"}))
    assert [finding.rule for finding in report.findings] == ["stop-string"]


def test_replay_gives_what_the_server_should_have_sent():
    report = streamcheck.replay("stop-leak", parser="qwen3")
    assert report.choices[0].content.startswith("nk>")
    assert report.replays[0].choices[0].content == "Two plus three is five."


def test_bad_input_raises_our_own_error():
    with pytest.raises(streamcheck.StreamcheckError, match="unknown parser"):
        streamcheck.parse("", parser="nope")


@pytest.mark.parametrize("steps", ["1x13,2", [1] * 13 + [2]])
def test_replay_takes_steps_and_a_token_limit(steps):
    [replay] = streamcheck.replay("answer", "qwen3", steps=steps, max_tokens=16).replays
    assert [len(step.token_ids) for step in replay.steps] == [1] * 13 + [2, 1]
    assert replay.choices[0].finish_reason == "length"


@pytest.mark.parametrize(
    "wrong",
    [{"steps": [0]}, {"steps": "2", "stream_interval": 2}, {"max_tokens": 0}, {"ignore": "nope"}],
)
def test_replay_refuses_what_the_command_does(wrong):
    with pytest.raises(streamcheck.StreamcheckError):
        streamcheck.replay("answer", "qwen3", **wrong)


def test_check_ignores_rules():
    report = streamcheck.check("stop-leak", ignore=["desync", "marker-leak"])
    assert isinstance(report, streamcheck.Report)
    assert [finding.rule for finding in report.findings] == ["lost-text"]


@pytest.mark.parametrize("name", ["load", "check", "replay", "sweep", "parse"])
def test_a_session_has_the_same_functions(name):
    method, function = getattr(streamcheck.Session(), name), getattr(streamcheck, name)
    assert inspect.signature(method) == inspect.signature(function)
