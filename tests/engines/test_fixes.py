"""Gets each kind of fault from a real server, applies the advised fix, and sees the fault go."""

import json

import pytest

import streamcheck
from streamcheck.diagnosis.parser_names import parser_flags
from streamcheck.engines.specs import parse_spec
from tests.rig import script
from tests.rig.engines import BOTH_PARSERS, environment, serving, serving_sglang, sglang
from tests.rig.gguf_servers import serving_llama_cpp
from tests.streams import FAMILIES, WITH_TOOLS

pytestmark = pytest.mark.engine


@pytest.fixture
def diagnose(cli, session, tmp_path):
    """Capture a reply, and return its diagnoses. A field that is None is left out."""

    def run(url, prompt, fields, *parsers):
        extra = json.dumps({name: value for name, value in fields.items() if value is not None})
        done = cli("capture", prompt, "--url", url, "--extra", extra, "-o", "out.jsonl", "--force")
        assert done.returncode == 0, done.stderr
        stream = streamcheck.load(tmp_path / "out.jsonl")
        return session.analyse(stream, None, session.parsers(parsers)).diagnoses

    return run


@pytest.mark.parametrize(
    ("kind", "prompt", "fields"),
    [
        ("hold-back", script.TIDE, {**WITH_TOOLS, "stop": "Question:"}),
        ("stop-string", script.SUM, {"stop": "three more", "include_stop_str_in_output": True}),
        ("token-limit", script.SUM, {"max_tokens": 5}),
        ("tools-not-offered", script.TIDE, {**WITH_TOOLS, "tool_choice": "none"}),
    ],
)
def test_a_change_to_the_request(vllm, diagnose, kind, prompt, fields):
    [diagnosis] = diagnose(vllm[1], prompt, fields)
    changes = [fix.request for fix in diagnosis.fixes if fix.request]
    assert (diagnosis.kind, bool(changes)) == (kind, True)
    for change in changes:
        assert diagnose(vllm[1], prompt, fields | change) == []


def test_a_replay_verifies_the_fixes_that_change_the_steps(vllm, diagnose):
    own = f"vllm@{environment(vllm[0])}:qwen3+hermes"
    [diagnosis] = diagnose(vllm[1], script.TIDE, {**WITH_TOOLS, "stop": "Question:"}, own)
    assert [fix.verified for fix in diagnosis.fixes] == ["replay", "replay", None]


@pytest.mark.parametrize("server", ["vLLM", "SGLang"])
def test_every_parser_that_can_be_advised_is_registered(server, session):
    where = f"vllm@{environment('0.35.0')}" if server == "vLLM" else f"sglang@{sglang()}"
    registered = session.pool.engine_info(parse_spec(f"{where}:none", FAMILIES).name)
    reasoning = (parser_flags(each, None) for family in FAMILIES for each in family.reasoning)
    calls = (parser_flags(None, each) for family in FAMILIES for each in family.calls)
    for advised, names in ((reasoning, registered.reasoning), (calls, registered.tool)):
        assert {flags[server][-1] for flags in advised if server in flags} - set(names) == set()


def test_a_stream_interval_and_a_newer_release(diagnose):
    flags, newer = [*BOTH_PARSERS, "--stream-interval", "4"], environment("0.35.0")
    with serving("0.20.0", *flags) as url:
        [diagnosis] = diagnose(url, script.SUM, {}, f"vllm@{newer}:qwen3+hermes")
    interval, _, upgrade = diagnosis.fixes
    assert (diagnosis.kind, upgrade.verified) == ("shared-step", "replay")
    with serving("0.20.0", *flags, *interval.flags) as url:
        assert diagnose(url, script.SUM, {}) == []


def test_a_missing_and_a_wrong_parser_in_vllm(diagnose):
    flags = ["--enable-auto-tool-choice", "--tool-call-parser", "llama3_json"]
    candidate = f"vllm@{environment('0.35.0')}:qwen3+hermes"
    with serving("0.35.0", *flags) as url:
        reasoning, tool = diagnose(url, script.TIDE, WITH_TOOLS, candidate)
    assert (reasoning.kind, tool.kind) == ("no-reasoning-parser", "wrong-tool-parser")
    assert tool.fixes[0].verified == "replay"
    with serving("0.35.0", *flags, *reasoning.fixes[0].flags, *tool.fixes[0].flags) as url:
        assert diagnose(url, script.TIDE, WITH_TOOLS) == []


def test_missing_parsers_in_sglang(diagnose):
    with serving_sglang() as url:
        found = diagnose(url, script.TIDE, WITH_TOOLS)
    assert [each.kind for each in found] == ["no-reasoning-parser", "no-tool-parser"]
    with serving_sglang(*(flag for each in found for flag in each.fixes[0].flags)) as url:
        assert diagnose(url, script.TIDE, WITH_TOOLS) == []


@pytest.mark.parametrize(
    ("reply", "fields", "flags", "kind"),
    [
        ("answer", {}, ["--reasoning-format", "none"], "no-reasoning-parser"),
        ("call", WITH_TOOLS, ["--skip-chat-parsing"], "no-tool-parser"),
    ],
)
def test_a_parser_that_is_off_in_llama_cpp(diagnose, tmp_path, reply, fields, flags, kind):
    fields = {**fields, "temperature": 0}
    with serving_llama_cpp(tmp_path, reply, *flags) as url:
        found = diagnose(url, "Hi", fields)
    assert kind in [each.kind for each in found]
    advised = [flag for each in found for flag in each.fixes[0].flags]
    with serving_llama_cpp(tmp_path, reply, *flags, *advised) as url:
        assert diagnose(url, "Hi", fields) == []
