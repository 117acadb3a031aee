"""What a rule is. Each has a file of its own, with the text that `explain` and the docs use."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from streamcheck.judge.evidence import Evidence
from streamcheck.judge.findings import Severity


class Hit(NamedTuple):
    severity: Severity
    chunk: int
    message: str
    cause: int | None = None
    traceback: str | None = None
    at: int | None = None
    """Its offset in the generated text, which is the same however the tokens were stepped."""
    place: str | None = None
    """Where it is, in words, if it is nowhere in the generated text."""


class Skip(NamedTuple):
    """The rule lacks some of its evidence."""

    why: str


Verdicts = Iterator[Hit | Skip]


@dataclass(frozen=True)
class Rule:
    name: str
    summary: str
    explanation: str
    """Paragraphs of Markdown that also read well as plain text."""
    check: Callable[[Evidence], Verdicts]
    server_only: bool = False
    """It is about the stream's transport or bookkeeping, which no replayed parser has."""
