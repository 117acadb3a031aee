"""Sweeps llama.cpp's and Ollama's own parsers in five families each."""

import json

import pytest

from tests.engines.test_server_parsers import llama_cpp, ollama
from tests.rig.family_models import llama_cpp_models

pytestmark = pytest.mark.engine

TEMPLATES = (
    *("Qwen3.5-4B", "GLM-4.7-Flash", "google-gemma-4-31B-it"),
    *("deepseek-ai-DeepSeek-V3.1", "openai-gpt-oss-120b"),
)
PARSERS = ("qwen3.5", "glm-4.7", "gemma4", "deepseek3", "harmony")


def assert_ordinary_replies_parse(cli, spec):
    done = cli("sweep", "scenario:reasoning", "scenario:call", "-p", spec, "--format", "json")
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(results) == 2
    assert all(result["schedules"] > 10 for result in results)
    assert [f for result in results for f in result["faults"] if f["trigger"] == "always"] == []


@pytest.mark.parametrize("template", TEMPLATES)
def test_llama_cpp(cli, template):
    assert_ordinary_replies_parse(
        cli, llama_cpp(llama_cpp_models() / "templates" / f"{template}.jinja")
    )


@pytest.mark.parametrize("parser", PARSERS)
def test_ollama(cli, parser):
    assert_ordinary_replies_parse(cli, ollama(parser))
