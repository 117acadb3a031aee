"""Gets each kind of fault from a real server, applies the advised fix, and sees the fault go.

The fixes that need a vLLM or an SGLang of their own are in `slow_fixes.py`.
"""

import re
import shutil

import httpx
import pytest

import streamcheck
from streamcheck.diagnosis.parser_names import parser_flags
from streamcheck.doctor.translation import merged
from streamcheck.engines.specs import parse_spec
from tests.rig import script
from tests.rig.engines import BOTH_PARSERS, environment, sglang
from tests.rig.gguf_model import write_named_model
from tests.rig.gguf_servers import (
    OLLAMA_TEMPLATE,
    create_in_ollama,
    serving_llama_cpp,
    serving_ollama,
)
from tests.streams import FAMILIES, WITH_TOOLS

pytestmark = pytest.mark.engine

THINKING_OFF = {"chat_template_kwargs": {"enable_thinking": False}}
GREEDY_WITH_TOOLS = {**WITH_TOOLS, "temperature": 0}


FAULTY_REQUESTS = {
    "0.20.0": {
        "hold-back": (script.TIDE, {**WITH_TOOLS, "stop": "Question:"}),
        "stop-string": (script.SUM, {"stop": "three more", "include_stop_str_in_output": True}),
        "token-limit": (script.SUM, {"max_tokens": 5}),
        "thinking-not-off": (script.SUM, THINKING_OFF),
    },
    # The older release ignores this `tool_choice`, and parses the call.
    "0.35.0": {"tools-not-offered": (script.TIDE, {**WITH_TOOLS, "tool_choice": "none"})},
}


@pytest.mark.parametrize("version", FAULTY_REQUESTS)
def test_changes_to_the_request(shared_vllm, capture_all, session, version):
    def diagnose_all(requests):
        paths = capture_all(shared_vllm(version, *BOTH_PARSERS), requests)
        found = [session.analyse(streamcheck.load(path)).diagnoses for path in paths]
        shutil.rmtree(paths[0].parent)
        return found

    faulty, fixed = FAULTY_REQUESTS[version], []
    for kind, found in zip(faulty, diagnose_all(faulty.values()), strict=True):
        assert [each.kind for each in found] == [kind]
        changes = [fix.request for fix in found[0].fixes if fix.request]
        assert changes, kind
        prompt, fields = faulty[kind]
        fixed += [(prompt, merged(fields, change)) for change in changes]
    assert diagnose_all(fixed) == [[]] * len(fixed)


def test_a_reply_that_is_not_streamed(shared_vllm, diagnose, session, tmp_path):
    """vLLM 0.20.0's Responses API streams a forced call as text."""
    url = shared_vllm("0.20.0", *BOTH_PARSERS)
    tools = [{"type": "function", **tool["function"]} for tool in script.TOOLS]
    fields = {"tools": tools, "tool_choice": "required", "temperature": 0}
    found = diagnose(url, script.FORCED, fields, options=["--api", "responses", "--twin"])
    [change] = [fix.request for each in found for fix in each.fixes if fix.request]
    assert change == {"stream": False}
    body = {"input": script.FORCED, **fields, **change}
    response = httpx.post(f"{url}/v1/responses", json=body, timeout=60)
    (tmp_path / "reply.json").write_bytes(response.content)
    analysis = session.analyse(streamcheck.load(tmp_path / "reply.json"))
    assert [call.name for call in analysis.result.outputs[0].calls] == ["get_tide"]
    assert analysis.diagnoses == []


def test_a_newer_release_and_the_fixes_that_a_replay_verifies(shared_vllm, diagnose):
    releases, fields = ("0.20.0", "0.35.0"), {"stop": "Question:"}
    old, new = (shared_vllm(release, *BOTH_PARSERS) for release in releases)
    parsers = (f"vllm@{environment(release)}:qwen3+hermes" for release in releases)
    [diagnosis] = diagnose(old, script.SUM, fields, *parsers)
    *in_the_request, upgrade = (fix for fix in diagnosis.fixes if fix.verified == "replay")
    assert [list(fix.request) for fix in in_the_request] == [
        ["include_stop_str_in_output"],
        ["stop"],
    ]
    assert "0.35.0" in str(upgrade.text)
    assert diagnose(new, script.SUM, fields) == []


@pytest.mark.parametrize("server", ["vLLM", "SGLang"])
def test_every_parser_that_can_be_advised_is_registered(server, session):
    where = f"vllm@{environment('0.35.0')}" if server == "vLLM" else f"sglang@{sglang()}"
    registered = session.pool.engine_info(parse_spec(f"{where}:none", FAMILIES).name)
    reasoning = (parser_flags(each, None) for family in FAMILIES for each in family.reasoning)
    calls = (parser_flags(None, each) for family in FAMILIES for each in family.calls)
    for advised, names in ((reasoning, registered.reasoning), (calls, registered.tool)):
        assert {flags[server][-1] for flags in advised if server in flags} - set(names) == set()


@pytest.mark.parametrize(
    ("reply", "fields", "flags", "kind"),
    [
        ("answer", {}, ["--reasoning-format", "none"], "no-reasoning-parser"),
        ("call", WITH_TOOLS, ["--skip-chat-parsing"], "wrong-tool-parser"),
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


@pytest.mark.parametrize(
    ("left_out", "kind"), [(".Thinking", "no-reasoning-parser"), (".ToolCalls", "no-tool-parser")]
)
def test_a_modelfile_in_ollama(diagnose, tmp_path, left_out, kind):
    """The model reasons and then calls a tool, so a fix for one must not break the other."""
    model = write_named_model(tmp_path, "call")
    block = r"\{\{-? if " + re.escape(left_out) + r" \}\}.*?</\w+>\{\{ end -?\}\}"
    incomplete = re.sub(block, "", OLLAMA_TEMPLATE)

    def diagnose_with(template, settings=""):
        create_in_ollama(tmp_path, url, "call", model, template, settings)
        return diagnose(url, "Hi", GREEDY_WITH_TOOLS)

    with serving_ollama(tmp_path, []) as url:
        [diagnosis] = diagnose_with(incomplete)
        advice = str(diagnosis.fixes[0].text)
        assert (diagnosis.kind, f"a TEMPLATE that uses {left_out}" in advice) == (kind, True)
        assert diagnose_with(incomplete, re.search(r"PARSER [\w-]+", advice)[0]) == []
        assert diagnose_with(OLLAMA_TEMPLATE) == []
