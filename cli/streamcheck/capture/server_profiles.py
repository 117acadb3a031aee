"""The servers that can report their tokens: how to recognise each one, and how to ask it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_Fields = Mapping[str, Any]

_TOKEN_IDS: _Fields = {"return_token_ids": True}
_LOGPROBS: _Fields = {"logprobs": True}


@dataclass(frozen=True)
class ServerProfile:
    """What differs between one kind of server, such as vLLM or SGLang, and the others."""

    name: str | None
    token_fields: Mapping[str, _Fields]
    """For each dialect, the request fields that ask for tokens. They do not affect generation."""
    version_path: str = "version"
    version_field: str = "version"
    owned_by: str | None = None
    """The `owned_by` of the entries in `/v1/models`, which identifies the server."""
    tokenize_text_field: str = "prompt"
    """The field that holds the text in a `/tokenize` request."""
    detokenize_fields: _Fields = field(default_factory=dict)
    """The extra fields that a `/detokenize` request needs."""
    closes_after_stream: bool = False
    """It says Keep-Alive and then closes, so the next request on that connection can be lost."""


VLLM = ServerProfile(
    name="vLLM", token_fields={"chat": _TOKEN_IDS, "completions": _TOKEN_IDS}, owned_by="vllm"
)
SGLANG = ServerProfile(
    name="SGLang",
    token_fields={
        "chat": {"return_output_ids_in_sglext": True, "return_input_ids_in_sglext": True},
        "completions": _TOKEN_IDS,
    },
    version_path="server_info",
    owned_by="sglang",
    detokenize_fields={"skip_special_tokens": False},
)
LLAMA_CPP = ServerProfile(
    name="llama.cpp",
    # `n_probs` is llama.cpp's own name for `logprobs`. Only this name is accepted along with tools.
    token_fields={"chat": {"n_probs": 1}, "completions": {"n_probs": 1}},
    version_path="props",
    version_field="build_info",
    owned_by="llamacpp",
    tokenize_text_field="content",
    closes_after_stream=True,
)
OLLAMA = ServerProfile(
    name="Ollama", token_fields={"chat": _LOGPROBS, "ollama": _LOGPROBS}, version_path="api/version"
)
DYNAMO_EXTRA_FIELDS = ("completion_token_ids", "prompt_token_ids", "stop_reason")
_DYNAMO_IDS: _Fields = {"nvext": {"extra_fields": list(DYNAMO_EXTRA_FIELDS)}}
DYNAMO = ServerProfile(
    name="Dynamo",
    token_fields={"chat": _DYNAMO_IDS, "completions": _DYNAMO_IDS},
    version_path="openapi.json",
    owned_by="nvidia",
)
UNKNOWN = ServerProfile(name=None, token_fields=VLLM.token_fields)
"""An unrecognised server is treated as vLLM, since it is most often a gateway in front of vLLM."""

PROFILES_BY_OWNER = {profile.owned_by: profile for profile in (VLLM, SGLANG, LLAMA_CPP)}
FALLBACK_TOKEN_FIELDS = {"chat": _LOGPROBS}
"""For each dialect, the fields to send to a server that has refused `return_token_ids`."""
TOKEN_FIELD_NAMES = tuple(
    dict.fromkeys(
        name
        for profile in (VLLM, SGLANG, LLAMA_CPP, OLLAMA, DYNAMO)
        for fields in profile.token_fields.values()
        for name in fields
    )
)
