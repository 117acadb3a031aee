"""Recognises the engine that sent a stream, since each engine makes its steps in its own way."""

from streamcheck.detect.server import (
    LLAMA_CPP,
    OLLAMA,
    SGLANG,
    VLLM,
    recorded_server,
    server_by_fields,
)
from streamcheck.model.stream import Stream

_ENGINES = {VLLM: "vllm", SGLANG: "sglang", LLAMA_CPP: "llama.cpp", OLLAMA: "ollama"}


def detect_engine(stream: Stream) -> str | None:
    """Return "vllm", "sglang", "llama.cpp" or "ollama", or None if nothing shows which it is."""
    if recorded := recorded_server(stream):
        return _ENGINES.get(recorded.name or "")
    if (server := server_by_fields(stream)) in (SGLANG, LLAMA_CPP, OLLAMA):
        return _ENGINES[server]
    # "vllm" also says that each chunk has its step's IDs and its `stop_reason`. A gateway may pass
    # on vLLM's other fields without those, so only the IDs themselves count.
    sends_prompt_ids_first = any(chunk.prompt_ids for chunk in stream.chunks[:1])
    return "vllm" if sends_prompt_ids_first and any(stream.chunk_ids.values()) else None
