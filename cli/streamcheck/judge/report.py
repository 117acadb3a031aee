"""The result as the JSON and the Python API give it."""

from dataclasses import dataclass
from typing import Any, Literal

from streamcheck.judge.findings import Finding, Skipped
from streamcheck.model.reply import Reply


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


def as_choice(reply: Reply) -> Choice:
    calls = [ToolCall(call.id, call.name, call.arguments.text) for call in reply.calls]
    return Choice(reply.index, reply.reasoning, reply.content, reply.finish_reason, calls)
