"""Recognises the server that sent a stream, so that advice can use that server's own flags."""

import re
from typing import NamedTuple

from streamcheck.model.stream import Stream

VLLM, SGLANG, LLAMA_CPP, OLLAMA, LM_STUDIO = "vLLM", "SGLang", "llama.cpp", "Ollama", "LM Studio"

_CHUNKS_SEARCHED = 3
_BYTES_SEARCHED = 4096
_HOSTED = {
    "OpenRouter": r'"native_finish_reason":.*"provider":|"provider":.*"native_finish_reason":',
    "Groq": r'"x_groq":',
    "Cerebras": r'"time_info":',
    "DeepSeek's API": r'"prompt_cache_hit_tokens":',
    "xAI's API": r'"num_sources_used":',
    "MiniMax's API": r'"base_resp":',
    "Anthropic's API": r'"id": ?"msg_01[A-Za-z0-9]{20}',
    "the hosted API": (
        r'"(?:obfuscation|content_filter_results|is_byok|generationId|citations|raw_output)":'
        r'|"system_fingerprint": ?"fp_[0-9a-f]{10}'
    ),
}
_SELF_HOSTED = {
    SGLANG: r'"(?:matched_stop|sglext)":',
    LLAMA_CPP: (
        r'"timings": ?\{\s*"(?:cache|prompt|predicted)_|"system_fingerprint": ?"b\d+-[0-9a-f]{7}'
    ),
    OLLAMA: r'"fp_ollama"',
    VLLM: r'"system_fingerprint": ?"vllm-|"prompt_token_ids":|"chatcmpl-tool-',
    LM_STUDIO: r'"model": ?("[^"]+"), ?"system_fingerprint": ?\1',
}
_COMMANDS = {
    VLLM: ("vllm serve ", "-m vllm.entrypoints.", "vllm/vllm-openai"),
    SGLANG: ("sglang serve ", "-m sglang.launch_server"),
    LLAMA_CPP: ("llama-server -", "llama-server.exe -", "llama-server \\"),
    OLLAMA: ("ollama run ", "ollama serve", "ollama pull "),
}
_VLLM_VERSION = re.compile(r'"system_fingerprint": ?"vllm-(\d+\.\d+\.\d+)')


class ServerSoftware(NamedTuple):
    name: str | None = None
    """None if nothing shows which server it is."""
    version: str | None = None
    is_hosted: bool = False
    """It is a provider's API, so the user can change only the request and the client."""


def detect_server(stream: Stream) -> ServerSoftware:
    """Go by the recording, the fields that only one server sends, or a pasted command line."""
    if recorded := recorded_server(stream):
        return recorded
    sent = _searched_text(stream)
    # The hosts come first, because a host may pass on the fields of the engine behind it.
    for host, fingerprint in _HOSTED.items():
        if re.search(fingerprint, sent):
            return ServerSoftware(host, is_hosted=True)
    if server := server_by_fields(stream):
        found = _VLLM_VERSION.search(sent)
        # A recording's `server_version` may be a bare number, with no server's name.
        name, _, version = (stream.server_version or "").partition(" ")
        bare_version = name if name[:1].isdigit() and not version else None
        return ServerSoftware(server, found[1] if found else bare_version)
    # In Messages, every server has this field.
    has_vllm_field = stream.dialect in ("chat", "completions") and '"stop_reason":' in sent
    is_vllm = has_vllm_field or stream.form == "vLLM's log"
    return ServerSoftware(VLLM if is_vllm else stream.launched_server)


def recorded_server(stream: Stream) -> ServerSoftware | None:
    """Return the server that the recording names, or the only one that has the stream's API."""
    name, _, version = (stream.server_version or "").partition(" ")
    for server in _SELF_HOSTED:
        if server.lower() == name.lower():
            return ServerSoftware(server, version or None)
    return ServerSoftware(OLLAMA) if stream.dialect == "ollama" else None


def server_by_fields(stream: Stream) -> str | None:
    """Return the self-hosted server whose own fields the chunks have, even behind a gateway."""
    sent = _searched_text(stream)
    return next((server for server, own in _SELF_HOSTED.items() if re.search(own, sent)), None)


def _searched_text(stream: Stream) -> str:
    """Return the first and last events. Of a long one, the fields before and after its text."""
    chunks = [*stream.chunks[:_CHUNKS_SEARCHED], *stream.chunks[-_CHUNKS_SEARCHED:]]
    ends = (c.raw[:_BYTES_SEARCHED] + c.raw[_BYTES_SEARCHED:][-_BYTES_SEARCHED:] for c in chunks)
    return b"\n".join(ends).decode(errors="replace")


def launched_server(text: str) -> str | None:
    """Return the server that a report's text starts, unless it has the commands of several.

    A mere mention is no evidence, as reports often name a server on which the model works.
    """
    found = [server for server, commands in _COMMANDS.items() if any(c in text for c in commands)]
    return found[0] if len(found) == 1 else None
