"""Installs vLLM releases, builds the scripted model's folder and starts servers on loopback."""

import json
import os
import subprocess
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from unittest import mock

import httpx
from uv import find_uv_bin

from streamcheck.engines.environments import install
from tests.rig.script import REPLIES
from tests.rig.servers import CACHE, free_port, running

RELEASES = os.environ.get("STREAMCHECK_TEST_RELEASES", "0.20.0 0.35.0").split()
SGLANG = "1.0.1"
BOTH_PARSERS = (
    *("--reasoning-parser", "qwen3"),
    *("--tool-call-parser", "hermes", "--enable-auto-tool-choice"),
)
HERE = Path(__file__).parent


@cache
def environment(release):
    """Return a virtual environment with that release, installed as `vllm@VERSION` installs it."""
    with mock.patch.dict(os.environ, STREAMCHECK_CACHE=str(CACHE)):
        return Path(install("vllm", release, nullcontext)).parents[1]


@cache
def sglang():
    """Return a folder with SGLang's code. Its parsers import beside vLLM's dependencies."""
    folder = CACHE / f"sglang-{SGLANG}-alone"
    if not (folder / "ready").exists():
        python = environment("0.35.0") / "bin/python"
        packages = [f"sglang=={SGLANG}", "meteorjson", "orjson", "ipython", "traitlets"]
        options = ["--quiet", "--no-deps", "--python", python, "--target", folder]
        subprocess.run([find_uv_bin(), "pip", "install", *options, *packages], check=True)
        (folder / "ready").touch()
    return folder


@cache
def model():
    """SmolLM2's tokenizer with Qwen3's markers, a Qwen3 config, the script, and no weights."""
    from transformers import AutoTokenizer

    folder = CACHE / "scripted-qwen3"
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>"])
    tokenizer.chat_template = (HERE / "chat_template.jinja").read_text()
    tokenizer.save_pretrained(folder)
    # What this transformers writes about the class, the engines' older ones cannot always read.
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": tokenizer.eos_token}
    config = {
        "architectures": ["Qwen3ForCausalLM"],
        "model_type": "qwen3",
        "dtype": "bfloat16",
        "vocab_size": len(tokenizer),
        "eos_token_id": tokenizer.eos_token_id,
        "max_position_embeddings": 4096,
    }
    script = {
        q: [reply + tokenizer.eos_token for reply in replies] for q, replies in REPLIES.items()
    }
    for name, value in {"tokenizer_config": settings, "config": config, "script": script}.items():
        (folder / f"{name}.json").write_text(json.dumps(value))
    return folder


def engine_variables():
    """The environment in which vLLM finds the plugin and keeps to this machine."""
    return {
        "PYTHONPATH": str(HERE / "plugin"),
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "VLLM_WORKER_MULTIPROC_METHOD": "fork",
        "VLLM_NO_USAGE_STATS": "1",
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
    }


@contextmanager
def serving(release, *flags):
    """Run `vllm serve`, and yield its URL once it answers."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [environment(release) / "bin/vllm", "serve", model(), *flags]
    command += ["--served-model-name", "scripted-qwen3", "--host", "127.0.0.1", "--port", str(port)]
    command.append("--enforce-eager")
    with running(f"vllm-{release}", command, engine_variables(), f"{url}/health"):
        # The first request is slow enough for its steps to merge.
        warm_up = {"messages": [{"role": "user", "content": "Hello"}], "stream": True}
        httpx.post(f"{url}/v1/chat/completions", json=warm_up, timeout=60).raise_for_status()
        yield url
