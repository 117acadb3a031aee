"""Captures from SGLang's own server, in which only the choice of the next token is scripted."""

import json
from collections import defaultdict

import pytest

import streamcheck
from tests.rig import script
from tests.rig.engines import SGLANG, environment, serving_sglang, sglang, small_environment
from tests.rig.servers import CACHE
from tests.streams import EOS, WITH_TOOLS, found, found_in_stream
from tests.sweeping.exported import exported_outcomes

pytestmark = pytest.mark.engine

PARSERS = ("--reasoning-parser", "qwen3", "--tool-call-parser", "qwen")
HEALTHY = [
    (script.SUM, {}),
    (script.JAPANESE, {}),
    (script.MENTION, {}),
    (script.TIDE, WITH_TOOLS),
    (script.BOTH, WITH_TOOLS),
    (script.SUM, {"max_tokens": 9}),
    (script.OPENED, {"chat_template_kwargs": {"open_reasoning": True}}),
    (script.PLAIN, {"chat_template_kwargs": {"enable_thinking": False}}),
]
# The first two never match, but the text often ends in what could be their start.
STOP_STRINGS = ["STOP", "e.\n</think>!", " three more to go", "is fi"]


@pytest.fixture(scope="module")
def url():
    with serving_sglang(*PARSERS) as started:
        yield started


@pytest.fixture
def replay(session):
    """Replay through SGLang's parsers, and hold them to the deltas that its server sent."""
    [own] = session.parsers([f"sglang@{small_environment(SGLANG, 'sglang')}:qwen3+qwen"])

    def run(path):
        stream = streamcheck.load(path)
        [replayed] = session.analyse(stream, None, [own]).replays
        assert replayed.comparison.same_deltas, stream.request.body
        assert found_in_stream(replayed.result) == found(streamcheck.check(stream))
        return replayed

    return run


def test_healthy_streams_raise_no_alarm_and_replay_as_they_were_sent(url, capture_all, replay):
    for path in capture_all(url, HEALTHY):
        report = streamcheck.check(path)
        assert found(report) == []
        assert "lost-text" not in {skip.rule for skip in report.skipped}
        assert streamcheck.load(path).server_version == f"SGLang {SGLANG}"
        replay(path)


def test_a_capture_asks_the_tokenizer_only_a_few_times(url, capture_all):
    log = CACHE / "sglang.log"
    before = log.read_text().count("POST /tokenize")
    [path] = capture_all(url, [(script.TIDE, WITH_TOOLS)])
    assert 0 < log.read_text().count("POST /tokenize") - before <= 2
    stream = streamcheck.load(path)
    assert stream.token_table.decode(stream.final_ids[0]) == script.REPLIES[script.TIDE][0] + EOS
    assert script.TIDE in stream.prompt.text


def test_a_stop_string_delays_whole_steps_and_holds_no_text_back(url, capture_all, replay):
    requests = [(script.SUM, {"stop": stop}) for stop in STOP_STRINGS]
    steps = [replay(path).steps[0] for path in capture_all(url, requests)]
    assert [each.hold_back for each in steps] == [0, 0, 0, 0]
    unaffected, around_marker, words, matched = ([s.text for s in each.items] for each in steps)
    assert " three" in unaffected
    assert any("</think>\n" in text for text in around_marker)
    assert " three more to reach" in words
    assert "".join(matched).endswith("Two plus three ")


def test_a_stream_interval_is_inferred_from_the_deltas(capture_all, replay):
    requests = [*HEALTHY, *((script.SUM, {"stop": stop}) for stop in STOP_STRINGS)]
    with serving_sglang(*PARSERS, "--stream-interval", "4") as url:
        paths = capture_all(url, requests)
    first, *_ = (replay(path).steps[0] for path in paths)
    assert [len(step.token_ids) for step in first.items[:3]] == [1, 4, 4]


# The streamed faults in the fixed scenarios. The real server showed each of them too, under the
# setting that the sweep suggests.
SWEPT_FAULTS = {
    "deepseek-v3+deepseekv31": {
        ("call-in-reasoning", "marker-leak", "always"),
        ("call-in-reasoning", "lost-call", "always"),
        ("text-around-call", "lost-text", "shared-step"),
    },
    "kimi_k2": set(),
    "gpt-oss": {
        ("answer", "lost-text", "cut"),
        ("text-before-call", "extra-text", "always"),
        ("text-before-call", "lost-text", "cut"),
    },
}


def test_a_sweep_reports_only_the_faults_that_its_server_has(cli):
    specs = [
        word
        for name in SWEPT_FAULTS
        for word in ("-p", f"sglang@{small_environment(SGLANG, 'sglang')}:{name}")
    ]
    faults = defaultdict(set)
    for report in map(json.loads, cli("sweep", *specs, "--format", "json").stdout.splitlines()):
        scenario = report["source"].rpartition("/")[2]
        found = () if report["generated"] else report["faults"]
        faults[report["parser"]] |= {
            (scenario, f["rule"], f["trigger"]) for f in found if f["trigger"] != "non-streaming"
        }
    assert list(faults.values()) == list(SWEPT_FAULTS.values())


@pytest.mark.parametrize("name", ["deepseek-v3+deepseekv31", "gpt-oss"])
def test_each_exported_test_fails(name, cli, tmp_path):
    cli("sweep", "-p", f"sglang@{small_environment(SGLANG, 'sglang')}:{name}", "--export", "t.py")
    outcomes = exported_outcomes(environment("0.35.0") / "bin/python", tmp_path / "t.py", sglang())
    assert set(outcomes) == {"fails"}
