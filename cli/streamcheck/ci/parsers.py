"""Makes cases of the results of `sweep` and `diff`."""

from collections.abc import Iterator, Sequence

from streamcheck.ci.cases import Case, Problem
from streamcheck.sweeping.diff_report import DiffReport
from streamcheck.sweeping.matrix import Row
from streamcheck.sweeping.report import FaultReport, SweepReport
from streamcheck.traffic.comparing import PairReport
from streamcheck.views.many_changes import Compared

_NOT_RUN = "no schedule was run"


def case_of_sweep(report: SweepReport) -> Case:
    warnings = [
        Problem(rule=each["rule"], severity="warning", message=each["message"], fails=False)
        for each in report.warnings
    ]
    problems = [*map(_fault, report.faults), *warnings]
    skipped = None if report.schedules else "; ".join(report.notes) or _NOT_RUN
    return Case(
        _name(report.source, report.stream), problems, report.source, report.parser, skipped
    )


def cases_of_matrix(rows: Sequence[Row]) -> Iterator[Case]:
    """As in the table, a fault counts only in a reply that the request allows."""
    for row in rows:
        if row.outcome.not_run:
            yield Case(f"{row.engine}:{row.name}".removeprefix(":"), skipped=row.outcome.not_run)
    # Two names of one pair of parsers share their outcome.
    for outcome in {id(row.outcome): row.outcome for row in rows}.values():
        for report in outcome.reports:
            case = case_of_sweep(report)
            is_ruled_out = report.faults and not report.reply_can_occur
            why = "the engine would not let the model write this reply"
            yield Case(case.name, group=case.group, skipped=why) if is_ruled_out else case


def _fault(fault: FaultReport) -> Problem:
    details = [
        f"place: {fault.place}",
        f"trigger: {fault.trigger}",
        *([f"worse than in the baseline: {fault.worse}"] if fault.worse else []),
        *([f"source line: {fault.location}"] if fault.location else []),
        f"see: {fault.command}",
    ]
    return Problem(
        rule=fault.rule,
        severity="error",
        message=fault.message,
        fails=not fault.known,
        is_known=fault.known,
        details=details,
    )


def case_of_diff(report: DiffReport) -> Case:
    problems = [
        _change(each.change, each.rule, each.message, f"see: {each.command}")
        for each in report.changes
    ]
    name, parsers = _name(report.source, report.stream), f"{report.old} to {report.new}"
    return Case(name, problems, report.source, parsers, None if report.schedules else _NOT_RUN)


def cases_not_compared(rows: Sequence[Compared]) -> Iterator[Case]:
    for row in rows:
        if row.not_run and row.was_removed:
            yield Case(row.name, [_change("changed", "removed", row.not_run)])
        elif row.not_run:
            yield Case(row.name, skipped=row.not_run)


def case_of_pair(report: PairReport) -> Case:
    source = report.new or report.old or ""
    name = _name(source, report.new_stream or report.old_stream or 1)
    if not (report.old and report.new):
        return Case(name, source=source, skipped="the other side has no stream to pair it with")
    problems = [
        _change(each.change, each.rule, each.message, f"layer: {each.layer}", f"old: {report.old}")
        for each in report.changes
    ]
    return Case(name, problems, source)


def _change(kind: str, rule: str | None, message: str, *details: str) -> Problem:
    fails = kind != "fixed"
    return Problem(
        rule=rule or "output",
        severity="error" if fails else "note",
        message=f"{kind}: {message}",
        fails=fails,
        details=details,
    )


def _name(source: str, stream: int) -> str:
    return source if stream == 1 else f"{source} (stream {stream})"
