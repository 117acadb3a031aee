"""The one result that the table, the JSON and the Python API all show."""

from dataclasses import dataclass
from typing import Any, Literal

from streamcheck.judge.evidence import Evidence
from streamcheck.model.reply import Reply
from streamcheck.model.stream import Severity as Severity
from streamcheck.model.stream import Stream

SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    choice: int
    chunk: int
    cause_chunk: int | None
    message: str
    traceback: str | None = None


@dataclass(frozen=True)
class Skipped:
    rule: str
    why: str


@dataclass(frozen=True)
class ToolCall:
    id: str | None
    name: str
    arguments: str


@dataclass(frozen=True)
class Choice:
    index: int
    reasoning: str
    content: str
    finish_reason: str | None
    tool_calls: list[ToolCall]


@dataclass(frozen=True)
class ReplayedStep:
    chunk: int
    choice: int
    token_ids: list[int]
    text: str
    delta: dict[str, Any]


@dataclass(frozen=True)
class Replay:
    parser: str
    choices: list[Choice]
    findings: list[Finding]
    skipped: list[Skipped]
    steps: list[ReplayedStep]
    tokenizer: str | None
    reproduces_server: bool | None
    trace: dict[str, Any] | None


@dataclass(frozen=True)
class Report:
    """Its fields are the keys of `--format json`."""

    source: str
    server_parser: str
    server_parser_inferred: bool
    choices: list[Choice]
    findings: list[Finding]
    skipped: list[Skipped]
    replays: list[Replay]
    parsers_part_at: int | None
    dialect: str
    lines_passed_over: int
    family: str | None
    family_from: str
    token_ids: Literal["recorded", "inferred"] | None


@dataclass
class Column:
    """The deltas of one sender, the server or a replayed parser, and the verdict on them."""

    name: str
    stream: Stream
    """The stream as this sender made it."""
    evidence: dict[int, Evidence]
    findings: list[Finding]
    skipped: list[Skipped]

    @property
    def choices(self) -> list[Choice]:
        return [as_choice(evidence.reply) for evidence in self.evidence.values()]


def as_choice(reply: Reply) -> Choice:
    calls = [ToolCall(call.id, call.name, call.arguments.text) for call in reply.calls]
    return Choice(reply.index, reply.reasoning, reply.content, reply.finish_reason, calls)
