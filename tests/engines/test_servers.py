"""Captures from official vLLM servers."""

import json

import pytest

import streamcheck
from streamcheck.capture.address import parse_address
from streamcheck.capture.secrets import Secrets
from streamcheck.capture.server import Server
from streamcheck.vocabulary.pretrained import load_tokenizer
from streamcheck.vocabulary.served import Served
from tests.rig import script
from tests.rig.engines import model
from tests.streams import WITH_TOOLS, found

pytestmark = pytest.mark.engine

NAMED = {"type": "function", "function": {"name": "get_tide"}}


@pytest.fixture
def capture(cli, vllm, tmp_path):
    def run(prompt, *arguments, **fields):
        path = tmp_path / "out.jsonl"
        done = cli(
            "capture",
            prompt,
            "--url",
            vllm[1],
            "-o",
            path,
            "--extra",
            json.dumps(fields),
            *arguments,
        )
        assert (done.returncode, done.stderr) == (0, "")
        report = streamcheck.replay(path, "qwen3")
        assert "lost-text" not in {skip.rule for skip in report.skipped}
        assert found(report.replays[0]) == []
        return report

    return run


@pytest.mark.parametrize(
    ("prompt", "fields"),
    [
        (script.JAPANESE, {}),
        (script.JAPANESE, {"max_tokens": 4}),
        (script.BOTH, {**WITH_TOOLS, "n": 2, "temperature": 1}),
        (script.HURRY, WITH_TOOLS),
        (script.MENTION, {}),
        (script.FORCED, {**WITH_TOOLS, "tool_choice": "required"}),
        (script.FORCED, {**WITH_TOOLS, "tool_choice": NAMED}),
        (script.OPENED, {"chat_template_kwargs": {"open_reasoning": True}}),
        (script.PLAIN, {"chat_template_kwargs": {"enable_thinking": False}}),
        (script.SUM, {"stop": "is fi", "include_stop_str_in_output": True}),
    ],
)
def test_healthy_streams_raise_no_alarm(capture, prompt, fields):
    assert found(capture(prompt, **fields)) == []


def test_a_healthy_stream_passes_every_rule_and_skips_none(capture):
    report = capture(script.SUM, "--twin")
    assert (found(report), report.skipped) == ([], [])
    assert report.choices[0].content.strip() == "Two plus three is five."


def test_a_stop_string_breaks_the_reasoning_parser_of_0_20(capture, vllm):
    report = capture(script.SUM, "--stop", "STOP")
    [closing] = [step.chunk for step in report.replays[0].steps if 49153 in step.token_ids]
    assert ("desync", "note", closing) in found(report, "note")
    errors = [(f.chunk, f.message) for f in report.findings if f.severity == "error"]
    assert (
        errors
        == {
            "0.20.0": [
                (2, "<think> was sent as reasoning"),
                (closing, 'reasoning "e." never reached the client'),
                (closing + 1, '"nk>", the tail of </think>, was sent as content'),
            ],
            "0.35.0": [],
        }[vllm[0]]
    )


@pytest.mark.parametrize(
    ("prompt", "rule"), [(script.AROUND, "lost-text"), (script.QUOTED, "invalid-arguments")]
)
def test_faults_of_the_hermes_parser(capture, prompt, rule):
    assert [name for name, *_ in found(capture(prompt, **WITH_TOOLS))] == [rule]


def test_the_endpoints_give_the_same_bytes_as_the_tokenizer(vllm):
    address = parse_address(vllm[1])
    server = Server(address, {}, 30, Secrets({}, address.base, {}))
    name = server.models()[0].name
    served = Served(
        lambda text: server.tokenize(name, text), lambda ids: server.detokenize(name, ids)
    )
    tokenizer = load_tokenizer(str(model()))
    ids = tokenizer.encode(script.REPLIES[script.JAPANESE][0] + "<|im_end|>")
    assert sorted(served.look_up_together(ids)) == sorted(tokenizer.look_up(ids))
