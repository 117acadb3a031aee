"""The less used built-in families, held to the engines' own parsers."""

import json

import pytest

import streamcheck
from streamcheck.families.catalogue import MOST_USED
from streamcheck.sources.scenarios import scenario_configs
from streamcheck_parsers.parser_config import normalize_name
from tests.rig.engines import environment, sglang
from tests.streams import FAMILIES

pytestmark = pytest.mark.engine

WITHOUT_FAMILY = {
    "vllm": ["hf", "minimax_m2_append_think"],
    "sglang": ["ergo", "minimax-append-think", "response_template"],
}
NOT_READ = {
    "vllm": {
        "beam": "it needs the tokenizer's response template",
        "cohere_command3": "it needs a package of Cohere's",
        "cohere_command4": "it needs a package of Cohere's",
        "granite": "its reasoning parser never hands over to the tool parser",
        "hunyuan_a13b": "it needs the real vocabulary",
        "olmo3": "it needs the real vocabulary",
        "phi4_mini_json": "it does not stream calls",
    },
    "sglang": {},
}


@pytest.mark.parametrize("name", WITHOUT_FAMILY)
def test_the_engine_s_parsers_read_a_call_in_each_family(cli, session, name):
    engine = f"{name}@{environment('0.35.0') if name == 'vllm' else sglang()}"
    lines = cli("parsers", "--engine", engine, "--format", "json").stdout.splitlines()
    listed = list(map(json.loads, lines))
    assert [each["name"] for each in listed if not each["family"]] == WITHOUT_FAMILY[name]

    def parser_for(formats, role):
        own = [normalize_name(each) for first in formats[:1] for each in first.names]
        names = (each["name"] for each in listed if role in each["summary"])
        return next((each for each in names if normalize_name(each) in own), "none")

    read, not_read = [], []
    for scenario_set, config in scenario_configs(FAMILIES).items():
        reasoning, tool = (
            parser_for(config.reasoning, "reasoning"),
            parser_for(config.calls, "tool"),
        )
        if config.family.name in MOST_USED or tool == "none":
            continue
        parsers = session.parsers([f"{engine}:{reasoning}+{tool}"])
        scenario = streamcheck.load(f"scenario:{scenario_set}/call")
        result = session.analyse(scenario, parsers=parsers).replays[0].result
        names = [call.name for output in result.outputs.values() for call in output.calls]
        has_error = any(finding.severity == "error" for finding in result.findings)
        (read if names == ["get_tide"] and not has_error else not_read).append(scenario_set)
    assert not_read == list(NOT_READ[name])
    assert len(read) > 20
