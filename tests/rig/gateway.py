"""Installs LiteLLM's proxy, and runs it as a gateway in front of a server on loopback."""

import json
import subprocess
import sys
from contextlib import contextmanager

from uv import find_uv_bin

from tests.rig.servers import CACHE, free_port, running

LITELLM = "1.108.22"
KEY = "sk-only-for-this-test"


def _program():
    folder, uv = CACHE / f"litellm-{LITELLM}", find_uv_bin()
    if not (folder / "ready").exists():
        subprocess.run([uv, "venv", "-q", "--clear", "-p", sys.executable, folder], check=True)
        install = ["pip", "install", "-q", "-p", folder, f"litellm[proxy]=={LITELLM}"]
        subprocess.run([uv, *install], check=True)
        (folder / "ready").touch()
    return folder / "bin/litellm"


@contextmanager
def serving_litellm(folder, upstream, model, **parameters_by_alias):
    """It serves vLLM's model under each alias, with that alias's LiteLLM parameters."""
    usual = {"model": f"hosted_vllm/{model}", "api_base": f"{upstream}/v1", "api_key": "none"}
    models = [
        {"model_name": alias, "litellm_params": usual | parameters}
        for alias, parameters in parameters_by_alias.items()
    ]
    config = folder / "litellm.yaml"
    config.write_text(json.dumps({"model_list": models, "general_settings": {"master_key": KEY}}))
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [_program(), "--config", config, "--host", "127.0.0.1", "--port", str(port)]
    # Without this variable it downloads a table of prices when it starts.
    variables = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_TELEMETRY": "False"}
    with running("litellm", command, variables, f"{url}/health/liveliness"):
        yield url
