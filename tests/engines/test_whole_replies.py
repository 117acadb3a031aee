"""The reference parser against vLLM's non-streaming one. See docs/parsers.md."""

import json
import os
import pickle
import subprocess

import pytest

import streamcheck
from streamcheck.analysis.parser_io import make_context
from streamcheck.families.catalogue import MOST_USED
from streamcheck.sources.samples import SCENARIO_PREFIX
from streamcheck.sources.scenarios import scenario_configs, scenarios_of
from tests.rig.engines import HERE, environment
from tests.streams import FAMILIES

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
    for config in scenario_configs(FAMILIES).values():
        if config.family.name not in MOST_USED:  # slow_other_families.py has the rest.
            continue
        for name, scenario in scenarios_of(config, FAMILIES).items():
            raw = streamcheck.load(name)
            prompt, table = raw.generation.prompt, raw.token_table
            context = make_context(
                raw.request.body, prompt, table, None, config.family, FAMILIES, config.family
            )
            jobs.append((config.name, context, [table[i] for i in raw.generation.token_ids]))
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
