"""Installs vLLM and SGLang, builds the scripted model's folder and starts servers on loopback."""

import json
import os
import subprocess
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from unittest import mock

import httpx
from uv import find_uv_bin

from streamcheck.engines.cache import Install
from streamcheck.engines.installing import ensure_installed
from tests.rig.probe_replies import PROBE_REPLIES
from tests.rig.script import REPLIES
from tests.rig.servers import CACHE, free_port, running

RELEASES = os.environ.get("STREAMCHECK_TEST_RELEASES", "0.20.0 0.35.0").split()
SGLANG = "1.0.1"
SGLANG_ALSO_NEEDS = (
    "gguf ipython meteorjson orjson python-dateutil scipy soundfile traitlets xxhash zstandard"
)
BASE_TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
REAL_MODEL = "ibm-granite/granite-4.0-350m"
BOTH_PARSERS = (
    *("--reasoning-parser", "qwen3"),
    *("--tool-call-parser", "hermes", "--enable-auto-tool-choice"),
)
HERE = Path(__file__).parent


@cache
def environment(release):
    """Return a virtual environment with that release, installed as `capture --local` does it."""
    return _installed(Install("vllm", release))


@cache
def small_environment(release, engine="vllm"):
    """Return a virtual environment with that release, installed as `vllm@VERSION` installs it."""
    return _installed(Install(engine, release, is_small=True))


def _installed(install):
    with mock.patch.dict(os.environ, STREAMCHECK_CACHE=str(CACHE)):
        return Path(ensure_installed(install, nullcontext)).parents[1]


@cache
def sglang():
    """Return a folder with SGLang's code, which runs as a checkout in vLLM's environment."""
    folder = CACHE / f"sglang-{SGLANG}"
    if not (folder / "ready").exists():
        python = environment("0.35.0") / "bin/python"
        options = ["--quiet", "--no-deps", "--python", python, "--target", folder]
        packages = [f"sglang=={SGLANG}", *SGLANG_ALSO_NEEDS.split()]
        subprocess.run([find_uv_bin(), "pip", "install", *options, *packages], check=True)
        (folder / ".venv").unlink(missing_ok=True)
        (folder / ".venv").symlink_to(environment("0.35.0"))
        (folder / "ready").touch()
    return folder


@cache
def model():
    """SmolLM2's tokenizer with Qwen3's markers, a Qwen3 config, the script, and no weights."""
    from transformers import AutoTokenizer

    folder = CACHE / "scripted-qwen3"
    tokenizer = AutoTokenizer.from_pretrained(BASE_TOKENIZER)
    tokenizer.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>"])
    tokenizer.chat_template = (HERE / "chat_template.jinja").read_text()
    tokenizer.save_pretrained(folder)
    script = {
        question: [tokenizer.encode(reply + tokenizer.eos_token) for reply in replies]
        for question, replies in (REPLIES | PROBE_REPLIES).items()
    }
    write_model_files(folder, len(tokenizer), tokenizer.eos_token, tokenizer.eos_token_id, script)
    return folder


@cache
def real_model():
    """A small model with weights. It writes calls in the Hermes format, and does not reason."""
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(REAL_MODEL, local_dir=CACHE / REAL_MODEL.partition("/")[2]))


def write_model_files(folder, vocab_size, eos_token, stop_ids, script, model_type="qwen3"):
    """Complete a folder that has a vocabulary. `script` has token IDs for each question."""
    files = {
        # What this transformers writes about the class, the engines' older ones cannot always read.
        "tokenizer_config": {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": eos_token},
        "config": {
            "architectures": ["Qwen3ForCausalLM"],
            "model_type": model_type,
            "dtype": "bfloat16",
            "vocab_size": vocab_size,
            "eos_token_id": stop_ids,
            "max_position_embeddings": 4096,
        },
        "replies": script,
    }
    for name, value in files.items():
        (folder / f"{name}.json").write_text(json.dumps(value))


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
def serving(release, *flags, folder=None):
    """Run `vllm serve` on this model folder or the usual one, and yield its URL once it answers."""
    command = [environment(release) / "bin/vllm", "serve", folder or model(), "--enforce-eager"]
    with _serving(f"vllm-{release}", [*command, *flags], folder, engine_variables()) as url:
        yield url


@contextmanager
def serving_sglang(*flags, folder=None):
    """Run SGLang's server in the same way."""
    command = [environment("0.35.0") / "bin/python", HERE / "plugin/scripted_sglang.py"]
    command += ["--model-path", folder or model(), "--device", "cpu", "--skip-server-warmup"]
    variables = engine_variables() | {"PYTHONPATH": str(sglang())}
    with _serving("sglang", [*command, *flags], folder, variables) as url:
        yield url


@contextmanager
def _serving(name, command, folder, variables):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command += ["--served-model-name", (folder or model()).name]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    with running(name, command, variables, f"{url}/v1/models"):
        # The first request is slow enough for its steps to merge.
        warm_up = {"messages": [{"role": "user", "content": "Hello"}], "stream": True}
        warm_up["max_tokens"] = 32  # A real model may go on to the end of its context.
        httpx.post(f"{url}/v1/chat/completions", json=warm_up, timeout=60).raise_for_status()
        yield url
