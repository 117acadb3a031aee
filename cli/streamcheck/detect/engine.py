"""Recognises the engine that sent a stream, since each engine makes its steps in its own way."""

from streamcheck.model.stream import Stream

_CHUNKS_SEARCHED = 3
_OWN_FIELDS = {"sglang": b'"matched_stop"', "llama.cpp": b'"timings"', "ollama": b'"fp_ollama"'}
"""What only that server puts in its chunks."""


def detect_engine(stream: Stream) -> str | None:
    """Return "vllm", "sglang", "llama.cpp" or "ollama", or None if nothing shows which it is."""
    recorded = (stream.server_version or "").partition(" ")[0].lower()
    if recorded in ("vllm", *_OWN_FIELDS):
        return recorded
    if stream.dialect == "ollama":
        return "ollama"
    chunks = [*stream.chunks[:_CHUNKS_SEARCHED], *stream.chunks[-_CHUNKS_SEARCHED:]]
    for engine, own_field in _OWN_FIELDS.items():
        if any(own_field in chunk.raw for chunk in chunks):
            return engine
    sends_prompt_ids_first = any(chunk.prompt_ids for chunk in stream.chunks[:1])
    return "vllm" if sends_prompt_ids_first and any(stream.chunk_ids.values()) else None
