"""Learning, held to llama.cpp's collection of real chat templates and to real servers."""

import json

import pytest

import streamcheck
from streamcheck.errors import StreamcheckError
from streamcheck.learning.fitting import fitting_family
from streamcheck.learning.learn import learn
from streamcheck.learning.template import ChatTemplate
from streamcheck.sources.gguf import read_gguf
from tests.learning.test_learn import EXAMPLE
from tests.rig.family_models import llama_cpp_models
from tests.rig.gguf_model import REPLIES
from tests.rig.gguf_servers import serving_llama_cpp
from tests.streams import FAMILIES

pytestmark = pytest.mark.engine

# These built-in families were taken from these templates, and must go on reading them.
SOURCES = {
    "Apertus-8B-Instruct": "apertus",
    "ByteDance-Seed-OSS": "seed_oss",
    "Cohere2MoE": "cohere_command4",
    "CohereForAI-c4ai-command-r7b-12-2024-tool_use": "cohere_command3",
    "GigaChat3-10B-A1.8B": "gigachat3",
    "IFM-K2-Horizon": "k2_horizon",
    "LFM2.5-8B-A1B": "lfm2",
    "MiniMax-M1": "minimax_m1",
    "MiniMax-M3": "minimax_m3",
    "NVIDIA-Nemotron-Nano-v2": "nemotron_json",
    "muse-glimmer": "muse",
    "openbmb-MiniCPM5-1B": "minicpm5",
    "tencent-Hy3": "hy_v3_opensource",
    "thinkingmachines-Inkling": "inkling",
    "openai-gpt-oss-120b": "openai_gptoss",
    "Kimi-K3": "kimi_k3",
}


def test_every_template_that_writes_a_call_reads_back():
    learned, refused = {}, []
    for path in sorted((llama_cpp_models() / "templates").glob("*.jinja")):
        try:
            learned[path.stem] = learn(ChatTemplate(path.read_text()), "learned")
        except StreamcheckError:
            refused.append(path.stem)
    with_calls = [name for name, each in learned.items() if each.family.calls]
    assert (len(with_calls), len(learned), len(refused)) == (69, 77, 5)
    assert [name for name, each in learned.items() if each.failures] == ["Qwen3-ASR"]
    assert {name: fitting_family(learned[name], FAMILIES).name for name in SOURCES} == SOURCES


def test_a_real_gguf_file_gives_its_special_tokens():
    template = read_gguf(llama_cpp_models() / "ggml-vocab-gemma-4.gguf")
    assert (template.added_tokens["<bos>"], template.added_tokens["<|tool_call>"]) == (True, False)


def recorded_family(cli, tmp_path, url):
    done = cli("capture", "Hi", "--url", url, "--max-tokens", "3", "-o", "out.jsonl")
    assert done.returncode == 0, done.stderr
    return streamcheck.load(tmp_path / "out.jsonl").model_family.family


def assert_is_the_example(family):
    assert family.reasoning[0].template == "<|mull|>{text}<|/mull|>"
    assert family.calls[0].section_template == "<|ask|>{calls}<|/ask|>"
    assert family.calls[0].syntax.templates == ("<|arg|>{key}<|is|>{value}",)
    assert json.dumps(family.thinking_off_kwargs) == '{"enable_thinking": false}'


def test_capture_learns_the_template_that_llama_cpp_was_given(cli, tmp_path):
    with serving_llama_cpp(tmp_path, next(iter(REPLIES)), "--chat-template-file", EXAMPLE) as url:
        assert_is_the_example(recorded_family(cli, tmp_path, url))
