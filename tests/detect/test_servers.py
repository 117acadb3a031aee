"""The steps and the advice go by the same fingerprints of a server."""

import pytest

from streamcheck.detect.engine import detect_engine
from streamcheck.detect.server import detect_server
from tests.events import ROLE, chat, saved


@pytest.mark.parametrize(
    ("fields", "server", "engine"),
    [
        ({"sglext": {}}, "SGLang", "sglang"),
        ({"system_fingerprint": "b9222-3c4d5e6"}, "llama.cpp", "llama.cpp"),
        ({"padding": "x" * 5000, "timings": {"cache_n": 0}}, "llama.cpp", "llama.cpp"),
        ({"input": {"timings": [1]}}, None, None),
        ({"id": "chatcmpl-tool-1", "padding": "x" * 20_000, "x_groq": {}}, "Groq", None),
        ({"system_fingerprint": "fp_ollama"}, "Ollama", "ollama"),
        # The user has only the host's API, but the steps are those of the engine behind it.
        ({"x_groq": {}, "sglext": {}}, "Groq", "sglang"),
        # Without the token IDs, this may have come through a gateway.
        ({"system_fingerprint": "vllm-0.35.0-1a2b"}, "vLLM", None),
    ],
)
def test_the_server_and_its_engine(fields, server, engine):
    stream = saved(ROLE, chat(content="Hi"), chat("stop") | fields)
    assert (detect_server(stream).name, detect_engine(stream)) == (server, engine)
