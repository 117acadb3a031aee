"""Converts each provider's word for how a reply ended to the word of chat completions.

Gateways pass on the word of whichever provider is behind them, so one table serves every dialect.
"""

import re

_WORDS = {
    "stop": ("complete", "end_turn", "eos", "eos_token", "stop_sequence"),
    "tool_calls": ("function_call", "tool_call", "tool_use"),
    "length": (
        "error_limit",
        "max_output_tokens",
        "max_tokens",
        "model_context_window_exceeded",
        "model_length",
    ),
    "content_filter": (
        "blocklist",
        "content_filtered",
        "error_toxic",
        "guardrail_intervened",
        "image_safety",
        "language",
        "prohibited_content",
        "recitation",
        "refusal",
        "safety",
        "sensitive",
        "spii",
    ),
    "abort": ("aborted", "canceled", "cancelled", "user_cancel"),
    "error": (
        "insufficient_system_resource",
        "missing_thought_signature",
        "too_many_tool_calls",
        "unexpected_tool_call",
    ),
}
_STANDARD = {word: reason for reason, words in _WORDS.items() for word in (reason, *words)}
_NAMES_A_FAILURE = re.compile("error|fail|malformed|time_?out|timed_out|deadline|overload")
"""Providers keep adding words such as "network_error" and "server_timeout"."""


def standard_finish_reason(sent: str | None) -> str | None:
    """Return the finish reason of chat completions, or the word itself if there is no such one."""
    if not sent:
        return None
    word = sent.lower()
    return _STANDARD.get(word) or ("error" if _NAMES_A_FAILURE.search(word) else sent)
