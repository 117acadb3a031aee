"""Captures from official vLLM servers."""

import json

import pytest

import streamcheck
from streamcheck.capture.address import parse_address
from streamcheck.capture.secrets import Secrets
from streamcheck.capture.server import Server
from streamcheck.sweeping.export import export_tests
from streamcheck.sweeping.report import to_sweep_report
from streamcheck.sweeping.search import sweep_input
from streamcheck.tokens.pretrained import load_tokenizer
from streamcheck.tokens.server_vocabulary import ServerVocabulary
from tests.rig import script
from tests.rig.engines import environment, model, small_environment
from tests.streams import FAMILIES, WITH_TOOLS, found, found_in_stream
from tests.sweeping.exported import exported_outcomes

pytestmark = pytest.mark.engine

NAMED = {"type": "function", "function": {"name": "get_tide"}}


@pytest.fixture
def capture(cli, vllm, session, tmp_path):
    """Capture, and hold the release's own parser to the deltas that its server sent."""
    [own] = session.parsers([f"vllm@{small_environment(vllm[0])}:qwen3+hermes"])

    def run(prompt, *arguments, reference_faults=frozenset(), **fields):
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
        assert {rule for rule, *_ in found(report.replays[0])} <= reference_faults
        [replayed] = session.analyse(streamcheck.load(path), None, [own]).replays
        if vllm[0] == "0.20.0" and "tool_choice" in fields:
            assert "does not call parse_delta for a named or required tool_choice" in str(
                replayed.not_replayed
            )
        else:
            assert replayed.comparison.same_deltas
            assert found_in_stream(replayed.result) == found(report)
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


@pytest.mark.parametrize("api", ["responses", "messages"])
def test_a_call_in_the_other_apis(cli, vllm, tmp_path, api):
    (tmp_path / "tools.json").write_text(json.dumps(script.TOOLS))
    options = ["--api", api, "--tools", "tools.json", "--system", "Be brief.", "-o", "out.jsonl"]
    done = cli("capture", script.TIDE, "--url", vllm[1], *options)
    assert (done.returncode, done.stderr) == (0, "")
    stream = streamcheck.load(tmp_path / "out.jsonl")
    assert (stream.dialect, stream.server_version) == (api, f"vLLM {vllm[0]}")
    [call] = streamcheck.check(stream).choices[0].tool_calls
    assert (call.name, json.loads(call.arguments)) == ("get_tide", {"port": "Brest"})


def test_a_stop_string_breaks_the_reasoning_parser_of_0_20(capture, vllm):
    report = capture(script.SUM, "--stop", "STOP")
    [closing] = [step.chunk for step in report.replays[0].steps if 49153 in step.token_ids]
    assert ("desync", "note", closing) in found(report, "note")
    errors = [(f.chunk, f.message) for f in report.findings if f.severity == "error"]
    assert errors == {
        "0.20.0": [
            (2, "<think> was sent as reasoning"),
            (closing, 'reasoning "e." never reached the client'),
            (closing + 1, '"nk>", the tail of </think>, was sent as content'),
        ],
        "0.35.0": [],
    }.get(vllm[0], errors)


@pytest.mark.parametrize(
    ("prompt", "rule"), [(script.AROUND, "lost-text"), (script.QUOTED, "invalid-arguments")]
)
def test_faults_of_the_hermes_parser(capture, prompt, rule):
    assert [name for name, *_ in found(capture(prompt, **WITH_TOOLS))] == [rule]


@pytest.mark.parametrize(
    ("prompt", "fields"),
    [
        (script.TIDE, {"stop": "Question:"}),
        (script.BOTH, {"stop": "#" * 30}),
        (script.TIDE, {"stop": "Bre"}),
        (script.TIDE, {"max_tokens": 16}),
        (script.TIDE, {"max_tokens": 28}),
        (script.HURRY, {"stream_interval": 5}),
    ],
)
def test_hard_streams_replay_as_they_were_sent(capture, prompt, fields):
    report = capture(prompt, reference_faults={"invalid-arguments"}, **WITH_TOOLS, **fields)
    assert report.choices[0].reasoning


def test_what_a_sweep_finds_is_real_and_its_test_fails(cli, capture, vllm, session, tmp_path):
    release, url = vllm
    prompt, expected = {
        "0.20.0": (script.HURRY, {("lost-text", "the reasoning", "shared-step")}),
        "0.35.0": (
            script.TIDE,
            {
                ("marker-leak", "<tool_call>", "hold-back"),
                ("invalid-arguments", "a call", "hold-back"),
            },
        ),
    }.get(release, (script.TIDE, set()))
    assert found(capture(prompt, **WITH_TOOLS)) == []
    [own] = session.parsers([f"vllm@{small_environment(release)}:qwen3+hermes"])
    sweep = sweep_input(streamcheck.load(tmp_path / "out.jsonl"), own, session.families)
    faults = to_sweep_report(sweep, []).faults
    assert expected <= {(fault.rule, fault.place, fault.trigger) for fault in faults}
    # A flag would need another server. From 0.35.0, a request can carry the interval.
    for fault in (f for f in faults if f.server and (release >= "0.35" or not f.server.flags)):
        interval = {"stream_interval": int(fault.server.flags[1])} if fault.server.flags else {}
        fields = json.dumps({**WITH_TOOLS, **fault.server.request, **interval})
        done = cli("capture", prompt, "--url", url, "--extra", fields, "--format", "json")
        assert fault.rule in {finding["rule"] for finding in json.loads(done.stdout)["findings"]}

    file = tmp_path / "exported.py"
    exported = export_tests(sweep.faults, own, file)
    file.write_text(exported.source, encoding="utf-8")
    assert exported.test_count >= len(expected)
    outcomes = exported_outcomes(environment(release) / "bin/python", file)
    assert outcomes == ["fails"] * exported.test_count


def test_the_endpoints_give_the_same_bytes_as_the_tokenizer(vllm):
    address = parse_address(vllm[1])
    server = Server(address, {}, 30, Secrets({}, address.base, {}))
    name = server.models()[0].name
    served = ServerVocabulary(
        lambda text: server.tokenize(name, text), lambda ids: server.detokenize(name, ids), FAMILIES
    )
    tokenizer = load_tokenizer(str(model()))
    ids = tokenizer.encode(script.REPLIES[script.JAPANESE][0] + "<|im_end|>")
    assert sorted(served.look_up_together(ids)) == sorted(tokenizer.look_up(ids))
