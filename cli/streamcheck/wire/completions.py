"""Decodes OpenAI's text completions (`/v1/completions`).

The events are those of chat completions with `text` in place of `delta`, so `chat.py` decodes both.
"""

from collections.abc import Mapping
from typing import Any

from streamcheck.wire.chat import decode_reply, decoder

__all__ = ["as_chat", "decode_reply", "decoder"]


def as_chat(body: Mapping[str, Any]) -> dict[str, Any]:
    """Make a user message of the prompt. `prompt` is kept too: no chat template was applied."""
    match body.get("prompt"):
        case str(prompt) | [str(prompt)]:
            return {**body, "prompt": prompt, "messages": [{"role": "user", "content": prompt}]}
    return dict(body)
