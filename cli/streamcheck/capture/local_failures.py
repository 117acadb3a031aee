"""Turns the long log of a vLLM that cannot start into one line, with the cause and a fix."""

import re

from streamcheck.model.wording import shorten

_LAST_ERROR = re.compile(r"\b(\w+(?:Error|Exception)): (.+)")
_CAUSES = {
    r"Failed to infer device type|Device string must not be empty|No CUDA GPUs|no NVIDIA driver"
    r"|libcuda\.so": (
        "vLLM found no GPU: run this on a machine with one, or capture from a server with --url"
    ),
    r"out of memory|Free memory on device|No available memory|available KV cache memory"
    r"|Available memory on node": (
        "too little memory for {model}: try a smaller model, or after -- a lower --max-model-len, "
        "another --gpu-memory-utilization or a --tensor-parallel-size"
    ),
    r"gated repo": "{model} is gated: accept its licence on the Hub, and set HF_TOKEN",
    r"Invalid repository ID|not a valid model identifier|Repository Not Found|Repo id must"
    r"|LocalEntryNotFound|Can't load the configuration|couldn't connect to"
    r"|Unrecognized model|Could not detect config format|cached snapshot|offline mode is enabled": (
        "cannot find the model {model}: give a folder with a config.json, or a name on the Hugging "
        "Face Hub that this machine can reach"
    ),
}


def explain_failure(model: str, error: str, log: str) -> str:
    if error.startswith("engine arguments"):
        return error
    # The cause is in the engine core's log. The worker's error only reports that the core failed.
    errors = [found[0] for found in _LAST_ERROR.finditer(log)]
    for pattern, cause in _CAUSES.items():
        if re.search(pattern, "\n".join([error, *errors]), re.IGNORECASE):
            return cause.format(model=model)
    root = next((e for e in reversed(errors) if "Engine core init" not in e), error)
    return f"vLLM could not start {model}: {shorten(root, 400)}"
