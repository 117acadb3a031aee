"""What is known of a model before its format is learned, and the interface that renders for it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple


class ChatTemplate(NamedTuple):
    text: str
    """The Jinja source. It is empty if only a server has it."""
    bos_token: str | None = None
    eos_token: str | None = None
    added_tokens: Mapping[str, bool] | None = None
    """For each of the tokenizer's added tokens, whether it is special. None with no tokenizer."""


class Conversation(NamedTuple):
    messages: Sequence[Mapping[str, Any]]
    tools: Sequence[Mapping[str, Any]] | None
    add_generation_prompt: bool
    kwargs: Mapping[str, object]
    """The `chat_template_kwargs`."""


class Rendered(NamedTuple):
    text: str
    error: str = ""
    """Why the template refused the conversation. The text is then empty."""
    missing_keys: Sequence[str] = ()
    """The keys that the template looked for in the assistant's message, and did not find."""
    missing_variables: Sequence[str] = ()


Render = Callable[[Conversation], Rendered]


class NotLearned(Exception):
    """Some part of the format could not be worked out. The message says why."""
