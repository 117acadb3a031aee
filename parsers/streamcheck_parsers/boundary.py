"""The parser boundary: a request, a prompt and schedules go in, and deltas come out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol


class Step(NamedTuple):
    """What an engine hands its parser at one time. The text may lag the IDs."""

    token_ids: tuple[int, ...]
    text: str
    finish_reason: str | None = None


class CallDelta(NamedTuple):
    index: int | None  # type: ignore[assignment]  # The wire's word; it hides tuple.index.
    id: str | None = None
    name: str | None = None
    arguments: str = ""


class Delta(NamedTuple):
    """What a parser sends the client for one step, in no dialect."""

    reasoning: str = ""
    content: str = ""
    tool_calls: tuple[CallDelta, ...] = ()


@dataclass(frozen=True)
class Context:
    """All that a parser may know before the first step."""

    request: Mapping[str, Any]
    prompt: str | None = None
    prompt_ids: Sequence[int] = ()
    special_tokens: frozenset[str] = frozenset()


class Parser(Protocol):
    def skips_special_tokens(self, context: Context) -> bool:
        """Say whether special tokens are left out of the text of this parser's steps."""

    def run(self, context: Context, schedules: Sequence[Sequence[Step]]) -> list[list[Delta]]:
        """Parse each schedule from a fresh state, giving one delta a step."""
