"""OpenAI's text completions. Its events are those of chat, with `text` in the place of a delta."""

from collections.abc import Mapping
from typing import Any

from streamcheck.wire.chat import decode_reply, decoder

__all__ = ["as_chat", "decode_reply", "decoder"]


def as_chat(body: Mapping[str, Any]) -> dict[str, Any]:
    """The prompt stays as well, since no chat template was applied to it."""
    match body.get("prompt"):
        case str(prompt) | [str(prompt)]:
            return {**body, "prompt": prompt, "messages": [{"role": "user", "content": prompt}]}
    return dict(body)
