"""Builds conversations around one reply, and returns what the template writes for that reply.

Templates disagree on the shape of a message: where its reasoning goes, whether a call's arguments
are an object or a string, and what its ID looks like. A `Prober` holds the shape that was found to
work, so that the proof renders its own conversations in that shape too.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from streamcheck.learning.template import Conversation, Render, Rendered
from streamcheck_parsers.writing import Call

# No template contains these words. Each is one word, so that no filter such as `trim` changes it.
QUESTION, NEXT_QUESTION = "zqquestionqz", "zqfollowupqz"
REASONING, CONTENT, RESULT = "zqreasoningqz", "zqcontentqz", "zqresultqz"
NAME, KEY, OTHER_KEY, VALUE = "zqtoolqz", "zqkeyaqz", "zqkeybqz", "zqvalueqz"
NUMBER = 73915
FOLLOW_UP = {"role": "user", "content": NEXT_QUESTION}
USUAL_KEYS = ("reasoning_content", "reasoning", "thinking", "thought", "thoughts", "tool_plan")
"""The keys under which known templates read a message's reasoning."""
ID_PATTERN = r"zqid\dqzqz"
"""It matches the ID of each call. Mistral's templates insist on nine characters."""

THINKING_PARTS, THOUGHTS_BLOCKS = "content[].thinking", "content.blocks[].thoughts"
"""Some templates read the reasoning from a part of the content, and not from a key of its own."""


def tool(name: str, **schemas: str | Mapping[str, Any]) -> dict[str, Any]:
    properties = {
        key: {"description": "A value.", **({"type": each} if isinstance(each, str) else each)}
        for key, each in schemas.items()
    }
    parameters = {"type": "object", "properties": properties, "required": []}
    function = {"name": name, "description": "A tool.", "parameters": parameters}
    return {"type": "function", "function": function}


class Reply(NamedTuple):
    reasoning: str = ""
    content: str = ""
    calls: Sequence[Call] = ()


@dataclass(frozen=True)
class Prober:
    render: Render
    kwargs: Mapping[str, object] = field(default_factory=dict)
    tools: Sequence[Mapping[str, Any]] | None = (
        tool(NAME, **{KEY: "string", OTHER_KEY: "string"}),
    )
    reasoning_key: str | None = None
    """Where a message has its reasoning. None if the template reads it from nowhere."""
    arguments_as_string: bool = False
    no_content: str | None = ""
    """The content of a message that has only calls."""
    name_in_id: bool = False
    """A call's ID is like `functions.NAME:0`. Kimi's templates write that, and no other name."""
    required_key: str | None = None
    """A key for the reasoning that every reply must have, even if it is empty."""
    is_history: bool = False
    """A further question follows the reply. Some templates write a last reply as unfinished."""
    trailer: str = ""
    """What the template writes after the reply's turn, such as a prompt that nobody asked for."""

    def conversation(
        self, reply: Reply | None, *later: Mapping[str, Any], prompt: bool = False
    ) -> Rendered:
        """Render the question, the reply and any later messages."""
        messages = [
            {"role": "user", "content": QUESTION},
            *([self._message(reply)] if reply else []),
        ]
        return self.render(Conversation([*messages, *later], self.tools, prompt, self.kwargs))

    def prompt(self) -> str:
        """Return what follows the question in the prompt."""
        return after_question(self.conversation(None, prompt=True))

    def turn(self, reply: Reply) -> str:
        """Return what follows the question, up to the reply's end. A refusal gives nothing."""
        later = [FOLLOW_UP] if self.is_history else []
        turn = after_question(self.conversation(reply, *later)).partition(NEXT_QUESTION)[0]
        return turn.removesuffix(self.trailer)

    def call_id(self, index: int, name: str) -> str:
        return f"functions.{name}:{index}" if self.name_in_id else f"zqid{index}qzqz"

    def _message(self, reply: Reply) -> dict[str, Any]:
        message: dict[str, Any] = {"role": "assistant", "content": reply.content or self.no_content}
        if self.required_key:
            message[self.required_key] = ""
        if (key := self.reasoning_key) and (text := reply.reasoning):
            if key == THINKING_PARTS:
                answer = [{"type": "text", "text": reply.content}] if reply.content else []
                message["content"] = [{"type": "thinking", "thinking": text}, *answer]
            elif key == THOUGHTS_BLOCKS:
                answer = [{"type": "response", "text": reply.content}] if reply.content else []
                message["content"] = {"blocks": [{"type": "thoughts", "text": text}, *answer]}
            else:
                message[key] = text
        if reply.calls:
            message["tool_calls"] = [self._call(n, call) for n, call in enumerate(reply.calls)]
        return message

    def _call(self, index: int, call: Call) -> dict[str, Any]:
        as_string = json.dumps(call.arguments, ensure_ascii=False)
        arguments = as_string if self.arguments_as_string else call.arguments
        function = {"name": call.name, "arguments": arguments}
        return {"id": self.call_id(index, call.name), "type": "function", "function": function}


def after_question(rendered: Rendered) -> str:
    _, found, rest = rendered.text.rpartition(QUESTION)
    return rest if found else ""


def call_with(**arguments: object) -> Reply:
    """Return a reply with one call, and nothing else."""
    return Reply(calls=[Call(NAME, arguments)])


ANSWER = Reply(content=CONTENT)
ONE_CALL = call_with(**{KEY: VALUE})
