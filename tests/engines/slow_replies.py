"""The built-in sweep on real parsers: it must find bugs that were reported, with no hint."""

import pytest

import streamcheck
from streamcheck.analysis.session import Session
from streamcheck.sources.scenarios import load_scenario
from streamcheck.sweeping.scenarios import scenario_names
from streamcheck.sweeping.search import sweep_input
from tests.rig.engines import small_environment

pytestmark = pytest.mark.engine

BROKEN_WHOLE = """\
from vllm.tool_parsers import ToolParserManager
from vllm.tool_parsers.hermes_tool_parser import Hermes2ProToolParser


@ToolParserManager.register_module("raises")
class Raises(Hermes2ProToolParser):
    def extract_tool_calls(self, *args, **kwargs):
        raise RuntimeError("no")
"""


def parser_in(session, release, names, engine="vllm"):
    return session.parsers([f"{engine}@{small_environment(release, engine)}:{names}"])[0]


@pytest.mark.parametrize(
    ("release", "names", "reply", "trigger", "said"),
    [
        # vLLM's issues 19569, 39599, 57827, 56263, 51697 and 47901.
        ("0.20.0", "pythonic", "number-negative", "always", "the call to get_tide never arrived"),
        ("0.20.0", "minimax_m2", "string-none", "always", 'generated as "none" and sent as null'),
        ("0.35.0", "minimax_m2", "malformed-unclosed-argument", "non-streaming", '"unit" vanished'),
        ("0.35.0", "minimax_m2", "call-then-text", "non-streaming", '"Ok." never reached'),
        ("0.35.0", "xlam", "thinking-off-call", "shared-step", '{"port": "Brest"}{"port"'),
        ("0.35.0", "xlam", "calls-empty-first", "always", '"port" was generated but not sent'),
    ],
)
def test_a_reported_bug_is_found(session, release, names, reply, trigger, said):
    parser, families = parser_in(session, release, names), session.families
    [name] = [each for each in scenario_names(parser, families) if each.endswith(f"/{reply}")]
    faults = sweep_input(load_scenario(name, None, families), parser, families).faults
    assert any(each.trigger == trigger and said in each.finding.message for each in faults)


@pytest.mark.parametrize(
    ("engine", "release", "names", "forms"),
    [
        ("vllm", "0.20.0", "none+hermes", set()),
        ("vllm", "0.35.0", "none+hermes", {"named", "required"}),
        ("vllm", "0.35.0", "none+xlam", {"named-arguments", "required-list"}),
        ("sglang", "1.0.1", "none+pythonic", {"named-list", "required-list"}),
    ],
)
def test_a_forced_call_has_the_form_that_the_server_forces(session, engine, release, names, forms):
    parser, families = parser_in(session, release, names, engine), session.families
    forced = (n for n in scenario_names(parser, families) if "-named" in n or "-required" in n)
    assert {streamcheck.load(name).intended.request for name in forced} == forms


@pytest.mark.parametrize(
    ("engine", "release", "names"),
    [
        ("vllm", "0.20.0", "qwen3+hermes"),
        ("vllm", "0.35.0", "qwen3+hermes"),
        ("sglang", "1.0.1", "qwen3+qwen"),
    ],
)
def test_a_healthy_non_streaming_path_is_run_and_agrees(session, engine, release, names):
    parser = parser_in(session, release, names, engine)
    for name in ("reasoning", "parallel-calls"):
        loaded = streamcheck.load(f"scenario:qwen3/{name}")
        [replayed] = session.analyse(loaded, None, [parser]).replays
        assert "twin-mismatch" not in [each.rule for each in replayed.result.skipped]
        assert replayed.own_findings == []


def test_a_plugin_whose_non_streaming_path_raises(release, tmp_path):
    (tmp_path / "plugin.py").write_text(BROKEN_WHOLE)
    with Session([str(tmp_path / "plugin.py")]) as session:
        parser = parser_in(session, release, "qwen3+raises")
        result = sweep_input(streamcheck.load("calls"), parser, session.families, budget=0)
    found = [each.symptom for each in result.faults if each.trigger == "non-streaming"]
    assert found == [("parser-crash", "RuntimeError")]
