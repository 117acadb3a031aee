"""The servers that offer token evidence: how each is recognised, and what it can be asked for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_Fields = Mapping[str, Any]

_IDS: _Fields = {"return_token_ids": True}
_LOGPROBS: _Fields = {"logprobs": True}


@dataclass(frozen=True)
class Software:
    name: str | None
    evidence: Mapping[str, _Fields]
    """By dialect, the request fields that bring tokens and change nothing for the model."""
    version_path: str = "version"
    version_field: str = "version"
    owner: str | None = None
    """What `/v1/models` gives as `owned_by`."""
    text_field: str = "prompt"
    """What `/tokenize` calls its text."""
    detokenizing: _Fields = field(default_factory=dict)


VLLM = Software("vLLM", {"chat": _IDS, "completions": _IDS}, owner="vllm")
SGLANG = Software(
    "SGLang",
    {
        "chat": {"return_output_ids_in_sglext": True, "return_input_ids_in_sglext": True},
        "completions": _IDS,
    },
    version_path="server_info",
    owner="sglang",
    detokenizing={"skip_special_tokens": False},
)
# `n_probs` is its own name for logprobs, and the one that it also takes beside tools.
LLAMA_CPP = Software(
    "llama.cpp",
    {"chat": {"n_probs": 1}, "completions": {"n_probs": 1}},
    version_path="props",
    version_field="build_info",
    owner="llamacpp",
    text_field="content",
)
OLLAMA = Software("Ollama", {"chat": _LOGPROBS, "ollama": _LOGPROBS}, version_path="api/version")
UNKNOWN = Software(None, VLLM.evidence)
"""A gateway hides what is behind it, and that is most often a vLLM."""

BY_OWNER = {software.owner: software for software in (VLLM, SGLANG, LLAMA_CPP)}
SECOND_BEST = {"chat": _LOGPROBS}
"""What to ask of a server that has refused to give IDs."""
EVIDENCE_FIELDS = tuple(
    dict.fromkeys(
        name
        for software in (VLLM, SGLANG, LLAMA_CPP, OLLAMA)
        for fields in software.evidence.values()
        for name in fields
    )
)
