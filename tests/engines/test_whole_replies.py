"""The reference parser against vLLM's non-streaming one. See docs/families.md."""

import json
import os
import pickle
import subprocess

import pytest

import streamcheck
from streamcheck.judge.replaying import context_of
from streamcheck.sources.scenarios import SCENARIO_PREFIX, scenario_setups, scenarios_of
from tests.rig.engines import HERE, environment

pytestmark = pytest.mark.engine

DSML = ["deepseek_v32", "deepseek_v4", "deepseek_v41"]
MOST = ["qwen3", *DSML, "glm45", "glm47", "kimi_k2", "gemma4", "llama4_pythonic"]
DIFFERENCES = {
    "quoted-marker": [*MOST, "kimi_k3", "mistral_list", "mistral"],
    "text-around-call": [*MOST, "qwen3_xml", "deepseek_v31", "minimax_m2"],
    "call-in-reasoning": ["deepseek_r1", "deepseek_v31", "deepseek_v32"],
    "nested-arguments": ["gemma4"],
}


def read(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


def test_vllm_reads_each_scenario_as_we_do_but_for_the_known_differences(tmp_path, pytestconfig):
    jobs, meant = [], {}
    for setup in scenario_setups().values():
        for name, scenario in scenarios_of(setup).items():
            stream = streamcheck.load(name)
            tokens = stream.tokens.each(stream.output_ids)
            jobs.append((setup.name, context_of(stream, setup.family), tokens))
            reply = scenario.reasoning or "", scenario.content, list(scenario.calls)
            meant[name.removeprefix(SCENARIO_PREFIX)] = reply
    file = tmp_path / "jobs"
    file.write_bytes(pickle.dumps(jobs))
    subprocess.run(
        [environment("0.35.0") / "bin/python", HERE / "whole_text.py", file],
        env=os.environ | {"PYTHONPATH": str(pytestconfig.rootpath / "parsers")},
        check=True,
    )
    differing, not_run = set(), set()
    for name, result in zip(meant, pickle.loads(file.read_bytes()), strict=True):
        if isinstance(result, str):
            not_run.add(name.partition("/")[0])
            continue
        reasoning, content, calls = result
        if (reasoning.strip(), content.strip(), [(n, read(a)) for n, a in calls]) != meant[name]:
            differing.add(name)
    assert not_run == {"openai_gptoss"}
    assert differing == {f"{each}/{name}" for name, sets in DIFFERENCES.items() for each in sets}
