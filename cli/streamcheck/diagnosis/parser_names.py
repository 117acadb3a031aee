"""Says which parser reads a format on each server.

A format's first name is vLLM's. The other tables hold the names of SGLang 1.0.1 and Ollama 0.24.0,
by vLLM's name for the same format. llama.cpp has no names: it works from the chat template.
"""

from streamcheck.families.catalogue import builtin_families
from streamcheck_parsers.formats import CallFormat, ReasoningFormat

_NOT_IN_VLLM = {
    *("apertus2509", "ernie55", "gigachat35", "interns1", "iquest_q1", "kimi", "minimax"),
    *("nemotron_json", "spark25", "xing4_0"),
}
"""vLLM 0.35.0 has no parser for these formats, so their first names are not its own."""
_SGLANG_REASONING = {
    "deepseek_r1": "deepseek-r1",
    "deepseek_v3": "deepseek-v3",
    "deepseek_v4": "deepseek-v4",
    "deepseek_v41": "deepseek-v41",
    "glm47": "glm45",
    "minimax_m2": "minimax",
    "minimax_m3": "minimax-m3",
    "nemotron_v3": "nemotron_3",
    "openai_gptoss": "gpt-oss",
    **{name: name for name in ("gemma4", "glm45", "kimi_k2", "kimi_k3", "mistral", "qwen3")},
    **{name: name for name in ("cohere_command4", "step3", "step3p5", "apertus2509", "ernie55")},
    **{name: name for name in ("gigachat35", "interns1", "iquest_q1", "kimi", "xing4_0")},
    "mimo": "mimo",
}
_SGLANG_CALLS = {
    "deepseek_v3": "deepseekv3",
    "deepseek_v31": "deepseekv31",
    "deepseek_v32": "deepseekv32",
    "deepseek_v4": "deepseekv4",
    "deepseek_v41": "deepseekv41",
    "glm45": "glm",
    "hermes": "qwen",
    "internlm": "interns1",
    "llama3_json": "llama3",
    "llama4_pythonic": "pythonic",
    "minimax_m2": "minimax-m2",
    "minimax_m3": "minimax-m3",
    "openai": "gpt-oss",
    "qwen3_xml": "qwen3_coder",
    **{name: name for name in ("gemma4", "glm47", "kimi_k2", "kimi_k3", "lfm2", "mistral")},
    **{name: name for name in ("cohere_command4", "pythonic", "step3", "step3p5", "ernie55")},
    **{name: name for name in ("gigachat35", "interns1", "iquest_q1", "spark25", "xing4_0")},
    **{name: name for name in ("mimo", "qwen3_coder")},
}
_OLLAMA = {
    "deepseek_v31": "deepseek3",
    "functiongemma": "functiongemma",
    "gemma4": "gemma4",
    "glm47": "glm-4.7",
    "hermes": "qwen3",
    "lfm2": "lfm2",
    "mistral": "ministral",
    "olmo3": "olmo3",
    "openai": "harmony",
    "qwen3_xml": "qwen3-coder",
}
"""Ollama has one parser for both, so this goes by the format of the calls."""


def parser_flags(
    reasoning: ReasoningFormat | None, calls: CallFormat | None
) -> dict[str, list[str]]:
    """Return the flags that turn these formats' parsers on, for vLLM and for SGLang."""
    reasoning_name, call_name = _vllm_name(reasoning), _vllm_name(calls)
    vllm = []
    if reasoning_name and reasoning_name not in _NOT_IN_VLLM:
        vllm += ["--reasoning-parser", reasoning_name]
    if call_name and call_name not in _NOT_IN_VLLM:
        vllm += ["--enable-auto-tool-choice", "--tool-call-parser", call_name]
    sglang = {
        "--reasoning-parser": _SGLANG_REASONING.get(reasoning_name),
        "--tool-call-parser": _SGLANG_CALLS.get(call_name),
    }
    flags = {
        "vLLM": vllm,
        "SGLang": [word for flag, name in sglang.items() if name for word in (flag, name)],
    }
    return {server: words for server, words in flags.items() if words}


def _vllm_name(format_: ReasoningFormat | CallFormat | None) -> str:
    """A learned format is named after its template, and no server has a parser of that name."""
    if not format_:
        return ""
    is_call = isinstance(format_, CallFormat)
    names = (
        each.names[0] for f in builtin_families() for each in (f.calls if is_call else f.reasoning)
    )
    return format_.names[0] if format_.names[0] in names else ""


def ollama_parser(calls: CallFormat | None) -> str | None:
    return _OLLAMA.get(calls.names[0]) if calls else None


def parser_options(reasoning: ReasoningFormat | None, calls: CallFormat | None) -> dict[str, str]:
    """Return, for each server that is known to read these formats, how to turn its parsers on."""
    options = {server: " ".join(words) for server, words in parser_flags(reasoning, calls).items()}
    options["llama.cpp"] = "--jinja, with the model's own chat template"
    return options | ({"Ollama": f"PARSER {name}"} if (name := ollama_parser(calls)) else {})
