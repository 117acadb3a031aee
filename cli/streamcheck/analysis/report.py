"""An analysis as `--format json` and the Python API give it.

The fields of these classes are the JSON keys. They are public, so they keep their names even
where the code inside uses other words.
"""

from dataclasses import dataclass
from typing import Any, Literal

from streamcheck.analysis.exchange import exchange_of
from streamcheck.analysis.result import Analysis, Replay
from streamcheck.model.diagnosis import Diagnosis, Layer
from streamcheck.model.finding import Finding, Severity
from streamcheck.model.output import Output
from streamcheck.rules.running import CheckResult
from streamcheck.wire.chat import encode_delta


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
class FindingReport:
    rule: str
    severity: Severity
    choice: int
    chunk: int
    cause_chunk: int | None
    message: str
    traceback: str | None
    non_streaming: bool = False
    """It is about a replayed parser's non-streaming path."""


@dataclass(frozen=True)
class FixReport:
    text: str
    request: dict[str, object]
    flags: list[str]
    verified: Literal["live", "replay"] | None


@dataclass(frozen=True)
class DiagnosisReport:
    layer: Layer
    summary: str
    findings: list[int]
    fixes: list[FixReport]


@dataclass(frozen=True)
class SkippedReport:
    rule: str
    why: str


@dataclass(frozen=True)
class StepReport:
    chunk: int
    choice: int
    token_ids: list[int]
    text: str
    delta: dict[str, Any]


@dataclass(frozen=True)
class ReplayReport:
    parser: str
    choices: list[Choice]
    findings: list[FindingReport]
    skipped: list[SkippedReport]
    steps: list[StepReport]
    tokenizer: str | None
    reproduces_server: bool | None
    trace: dict[str, Any] | None


@dataclass(frozen=True)
class ConversationReport:
    """Each of the names is a `source`."""

    first: str
    turn: int
    previous: str | None
    damage_began_in: str | None


@dataclass(frozen=True)
class Report:
    source: str
    server_parser: str
    server_parser_inferred: bool
    choices: list[Choice]
    findings: list[FindingReport]
    skipped: list[SkippedReport]
    replays: list[ReplayReport]
    parsers_part_at: int | None
    """The chunk at which the replayed parsers diverge."""
    dialect: str
    lines_passed_over: int
    family: str | None
    family_from: str
    token_ids: Literal["recorded", "inferred"] | None
    stream: int
    """Which of its file's streams this is, counted from 1."""
    not_understood: int
    """How many lines, or responses in an archive, look like evidence and could not be read."""
    diagnoses: list[DiagnosisReport]
    model: str | None
    server: str | None
    url: str | None
    time: str | None
    response_id: str | None
    usage: dict[str, int] | None
    time_to_first_token: float | None
    duration: float | None
    conversation: ConversationReport | None = None
    """Only the `check` command sets it, as only that sees the other turns."""


def to_report(analysis: Analysis) -> Report:
    result, (family, family_reason, _) = analysis.result, analysis.detected
    exchange = exchange_of(analysis.loaded)
    token_ids: Literal["recorded", "inferred"] | None = None
    if analysis.tokens.count:
        token_ids = "recorded" if analysis.tokens.origin.has_recorded_ids else "inferred"
    return Report(
        source=analysis.loaded.source,
        server_parser=analysis.config.name,
        server_parser_inferred=analysis.config_inferred_from is not None,
        choices=list(map(to_choice, result.outputs.values())),
        findings=_findings(result),
        skipped=_skipped(result),
        replays=list(map(_replay, analysis.replays)),
        parsers_part_at=analysis.divergence.chunk if analysis.divergence else None,
        dialect=analysis.dialect,
        lines_passed_over=analysis.stream.ignored_lines if analysis.stream else 0,
        family=family.name if family else None,
        family_from=family_reason,
        token_ids=token_ids,
        stream=analysis.loaded.position.number,
        not_understood=analysis.unread_count,
        diagnoses=list(map(to_diagnosis_report, analysis.diagnoses)),
        model=exchange.model,
        server=exchange.server,
        url=exchange.url,
        time=exchange.time.isoformat(timespec="seconds") if exchange.time else None,
        response_id=exchange.response_id,
        usage=exchange.usage,
        time_to_first_token=exchange.time_to_first_token,
        duration=exchange.duration,
    )


def to_diagnosis_report(diagnosis: Diagnosis) -> DiagnosisReport:
    fixes = [
        FixReport(str(fix.text), dict(fix.request), list(fix.flags), fix.verified)
        for fix in diagnosis.fixes
    ]
    summary = f"{diagnosis.summary}. {diagnosis.cause}"
    return DiagnosisReport(diagnosis.layer, summary, list(diagnosis.findings), fixes)


def to_choice(output: Output) -> Choice:
    calls = [ToolCall(call.id, call.name, call.arguments.text) for call in output.calls]
    return Choice(output.choice, output.reasoning, output.content, output.finish_reason, calls)


def _findings(result: CheckResult) -> list[FindingReport]:
    return list(map(to_finding_report, result.findings))


def to_finding_report(f: Finding) -> FindingReport:
    return FindingReport(
        f.rule,
        f.severity,
        f.choice,
        f.chunk,
        f.cause_chunk,
        f.message,
        f.traceback,
        f.is_non_streaming,
    )


def _skipped(result: CheckResult) -> list[SkippedReport]:
    return [SkippedReport(rule, str(reason)) for rule, reason in result.skipped]


def _replay(replay: Replay) -> ReplayReport:
    outputs = replay.result.outputs
    steps = [
        StepReport(sent.chunk, choice, list(step.token_ids), step.text, encode_delta(sent.delta))
        for choice, output in outputs.items()
        # A crash leaves the later steps without deltas.
        for step, sent in zip(replay.steps[choice].items, output.deltas, strict=False)
    ]
    trace = None
    if replay.trace:
        before, after, lines = replay.trace
        trace = {"before": before, "after": after, "lines": [line._asdict() for line in lines]}
    return ReplayReport(
        parser=replay.parser_name,
        choices=list(map(to_choice, outputs.values())),
        findings=_findings(replay.result),
        skipped=_skipped(replay.result),
        steps=sorted(steps, key=lambda step: step.chunk),
        tokenizer=replay.tokenizer,
        reproduces_server=replay.comparison.same_deltas if replay.comparison else None,
        trace=trace,
    )
