"""Finds out how the installed vLLM's chat server calls its parsers.

It reads the server's source, because the version number of a checkout may be wrong.
"""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from streamcheck_parsers.boundary import Unreplayable

SUPPORTED = "vLLM 0.20.0 to 0.35.0"
_CALL_ONLY_AT_STOP = re.compile(r'tools_streamed\[i\][^:]*output\.finish_reason == "stop"')


class Release(NamedTuple):
    version: str
    folder: Path
    has_stream_processor: bool
    """From 0.33.0, one class does all that the server does with a step."""
    parses_forced_calls: bool
    """From 0.21.0, a named or required tool choice goes through `parse_delta`."""
    parses_all_models: bool
    """From 0.24.0, so do Harmony and Mistral's grammar, and the parser adjusts the request."""
    sends_remaining_arguments: bool
    """Before 0.23.0, the server itself sends any arguments that are left at the finish."""
    hides_reasoning: bool
    """The server itself drops the reasoning under `include_reasoning: false`."""
    keeps_length_finish_reason: bool
    """From 0.31.0, a call does not turn a finish of `length` into `tool_calls`."""
    parses_whole_reply: bool
    """A reply that is not streamed goes to `Parser.parse`, and not to each parser in turn."""
    sets_prompt_ids: bool
    """The parser is told the prompt before that."""


def too_old(version: str) -> str:
    return (
        f"vLLM {version} cannot be replayed: before 0.20.0 the chat server does not call "
        f"parse_delta. Use {SUPPORTED}"
    )


def unknown_api(version: str, detail: object) -> Unreplayable:
    return Unreplayable(f"vLLM {version} has an unsupported API ({detail}): use {SUPPORTED}")


@cache
def installed() -> Release:
    import vllm

    version, folder = str(getattr(vllm, "__version__", "?")), Path(vllm.__file__).parent
    chat = folder / "entrypoints/openai/chat_completion"
    files = [chat / "serving.py", chat / "stream_processor.py", chat.with_name("serving_chat.py")]
    source = "".join(file.read_text(encoding="utf-8") for file in files if file.exists())
    if ".parse_delta(" not in source:
        if "extract_tool_calls_streaming(" in source:
            raise Unreplayable(too_old(version))
        raise unknown_api(version, "its chat server does not call parse_delta")
    return Release(
        version=version,
        folder=folder,
        has_stream_processor="class ChatStreamProcessor" in source,
        parses_forced_calls="tool_choice_uses_parser" not in source,
        parses_all_models="is_mistral_grammar_path" not in source,
        sends_remaining_arguments="_should_check_for_unstreamed_tool_arg_tokens" in source,
        hides_reasoning="delta_message.reasoning = None" in source,
        keeps_length_finish_reason=bool(_CALL_ONLY_AT_STOP.search(source)),
        parses_whole_reply="parser.parse(" in source,
        sets_prompt_ids="parser.set_prompt_token_ids(" in source,
    )
