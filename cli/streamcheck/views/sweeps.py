"""Prints a sweep: a line for each input, one heat map for all of them, and each fault once."""

import io
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.text import Text

from streamcheck.model.wording import count, quote, visible
from streamcheck.rules import lost_text
from streamcheck.steps.models import STEP_MODELS
from streamcheck.steps.step_model import StepModel
from streamcheck.sweeping.report import FaultReport, StepReport, SweepReport
from streamcheck.sweeping.schedules import INTERVALS, MAX_HOLD_BACK
from streamcheck.views.console import Terminal

_TRIGGER_PHRASES = {
    "always": "even token by token",
    "shared-step": "when tokens share a step",
    "hold-back": "when a stop string holds text back",
    "cut": "when the token limit truncates the reply",
    "non-streaming": "when the request is not streamed",
}
_HEAT_STYLES = ("green", "yellow", "red", "bold red")
"""For a cell of the heat map with no faults, and with 1, 2, and 3 or more extra faults."""
_HEAT_MAP_LEGEND = (
    "· no faults   - some faults, but no more than at one token a step",
    "1-9 that many more faults than at one token a step   ? not run",
)
_STAND_IN_CAVEAT = (
    "The parser had a stand-in tokenizer. With --tokenizer, the steps and the suggested server "
    "settings are exact for that model."
)
_SHARED_STEPS_SHOWN = 3


class _Occurrence(NamedTuple):
    """A fault as it was found in one input."""

    source: str
    fault: FaultReport
    report: SweepReport


def show_sweeps(out: Terminal, reports: Sequence[SweepReport]) -> None:
    """Print the reports of one parser. The baseline's known and fixed faults get one line each."""
    out.paragraph(visible(reports[0].parser), "bold")
    listed = [each for each in reports if not each.generated or len(reports) == 1]
    for report in listed:
        out.paragraph(_summary(report), prefix=Text("  "))
    if len(listed) < len(reports):
        out.paragraph(_summary_of_generated(reports), prefix=Text("  "))
    for note in dict.fromkeys(note for report in reports for note in report.notes):
        out.paragraph(note, "yellow", prefix=Text("  "))
    for each in [each for report in reports for each in report.warnings][:1]:
        out.paragraph(f"{each['rule']}: {each['message']}", prefix=Text("  warning  ", "yellow"))
    if any(report.tokenizer == "stand-in" for report in reports):
        out.paragraph(_STAND_IN_CAVEAT, "dim", prefix=Text("  "))
    if with_intervals := [r for r in reports if _model_of(r).serve_command and not r.generated]:
        out.line()
        for line in _heat_map(with_intervals):
            out.put(line)
        for legend_line in _HEAT_MAP_LEGEND:
            out.paragraph(legend_line, "dim")
    for occurrences in _group_faults(reports):
        fault = occurrences[0].fault
        if fault.known:
            out.paragraph(_title(fault), "dim", prefix=Text("known  ", "dim"))
        else:
            out.line()
            _show_fault(out, occurrences)
    for report in reports:
        for fixed in report.fixed:
            trigger = _TRIGGER_PHRASES.get(fixed["trigger"], "")
            description = f"{fixed['rule']} at {fixed['place']}, {trigger}: {report.source}"
            out.paragraph(description, prefix=Text("fixed  ", "green"))


def faults_as_text(reports: Sequence[SweepReport]) -> str:
    """Return the faults that are not in the baseline as plain text, for a failing test."""
    out, text = Terminal(), io.StringIO()
    out.file, out.wraps_prose = text, False
    for report in reports:
        out.paragraph(_summary(report), prefix=Text(f"{visible(report.parser)} on "))
    for occurrences in _group_faults(reports):
        if not occurrences[0].fault.known:
            out.line()
            _show_fault(out, occurrences)
    return Text.from_ansi(text.getvalue()).plain.rstrip()


def _group_faults(reports: Sequence[SweepReport]) -> list[list[_Occurrence]]:
    """Group the occurrences of each fault across the inputs. New faults come before known ones."""
    groups: dict[tuple[bool, str, str, str, str | None], list[_Occurrence]] = defaultdict(list)
    for report in reports:
        for fault in report.faults:
            source = report.source + (f" (choice {fault.choice})" if fault.choice else "")
            key = fault.known, fault.rule, fault.place, fault.trigger, fault.reply
            groups[key].append(_Occurrence(source, fault, report))
    for occurrences in groups.values():  # The first is shown in full, so it should be a real one.
        occurrences.sort(key=lambda each: not each.report.reply_can_occur)
    return sorted(groups.values(), key=lambda occurrences: occurrences[0].fault.known)


def _summary(report: SweepReport) -> Text:
    new = sum(not fault.known for fault in report.faults)
    known = len(report.faults) - new
    if new:
        verdict = Text(count(new, "fault"), "bold red")
    else:
        verdict = Text("no new faults" if known else "no faults found", "green")
    details = f" and {known} known" if known else ""
    details += f" in {count(report.schedules, 'schedule')}"
    if report.schedules < report.planned:
        details += f" of {report.planned:,}, as the budget ran out"
    if report.tokens_covered < report.tokens:
        details += f"; step boundaries were tried at {report.tokens_covered:,} of {report.tokens:,}"
        details += " tokens, near the markers and at both ends of the reply"
    caveats = ""
    for skip in report.skipped:
        if skip["rule"] == lost_text.RULE.name:
            caveats += ", but the output was compared only with the parser's own at one token a "
            caveats += f"step: {skip['why']}"
    if not report.reply_can_occur:
        caveats += "; this reply cannot occur on a real server, as the parser's grammar forbids it"
    return Text.assemble(
        visible(report.source), ": ", verdict, visible(details), (visible(caveats), "yellow")
    )


def _summary_of_generated(reports: Sequence[SweepReport]) -> Text:
    generated = [report for report in reports if report.generated]
    failing = sum(any(not fault.known for fault in each.faults) for each in generated)
    verdict = Text(f"faults in {failing:,}", "bold red")
    if not failing:
        has_known = any(each.faults for each in generated)
        verdict = Text("no new faults" if has_known else "no faults found", "green")
    details = f", in {count(sum(each.schedules for each in generated), 'schedule')}"
    if any(each.schedules < each.planned for each in generated):
        details += f" of {sum(each.planned for each in generated):,}, as the budget ran out"
    replies = "reply" if len(generated) == 1 else "replies"
    return Text.assemble(f"{len(generated):,} generated {replies}: ", verdict, details)


def _model_of(report: SweepReport) -> StepModel:
    return next(model for model in STEP_MODELS.values() if model.name == report.step_model)


def _heat_map(reports: Sequence[SweepReport]) -> Iterator[Text]:
    """Yield a row for each stream interval, with a character for each hold-back."""
    token_by_token = [report.heat_map[0][0] or 0 for report in reports]
    if not any(_model_of(report).holds_text_back for report in reports):
        yield from _intervals_only(reports, token_by_token)
        return
    ruler = "".join(str(hold_back).ljust(8) for hold_back in range(0, MAX_HOLD_BACK + 1, 8))
    yield Text(f"{'':9}characters held back by a stop string", "dim")
    yield Text(f"interval {ruler}", "dim")
    for row, interval in enumerate(INTERVALS):
        line = Text.assemble((f"{interval or 'all':>8} ", "dim"))
        for fault_counts in zip(*(_row(report, row) for report in reports), strict=True):
            line.append(*_heat_map_cell(fault_counts, token_by_token))
        yield line


def _row(report: SweepReport, row: int) -> list[int | None]:
    """A schedule that was never planned for one input leaves its cell to the other inputs."""
    unplanned = report.heat_map[0][0] if report.schedules == report.planned else None
    return [unplanned if each is None else each for each in report.heat_map[row]]


def _intervals_only(reports: Sequence[SweepReport], token_by_token: Sequence[int]) -> list[Text]:
    """For an engine that holds no text back, the map is one row with a cell for each interval."""
    heading = "interval " + "".join(f"{interval or 'all':>4}" for interval in INTERVALS)
    row = Text("faults   ", "dim")
    for fault_counts in zip(*([row[0] for row in r.heat_map] for r in reports), strict=True):
        character, style = _heat_map_cell(fault_counts, token_by_token)
        row.append(f"{character:>4}", f"not dim {style}")
    return [Text(heading, "dim"), row]


def _heat_map_cell(
    fault_counts: Sequence[int | None], token_by_token: Sequence[int]
) -> tuple[str, str]:
    """Return one schedule's character and style. Both arguments have a count for each input.

    The faults found token by token are subtracted, or they would fill every cell and hide the rest.
    """
    pairs = zip(fault_counts, token_by_token, strict=True)
    extra = max((found or 0) - found_token_by_token for found, found_token_by_token in pairs)
    if extra > 0:
        return str(min(extra, 9)), _HEAT_STYLES[min(extra, 3)]
    if any(fault_counts):
        return "-", "yellow"
    return ("?", "dim") if None in fault_counts else ("·", _HEAT_STYLES[0])


def _title(fault: FaultReport) -> str:
    return f"{fault.rule} at {fault.place}, {_TRIGGER_PHRASES[fault.trigger]}"


def _show_fault(out: Terminal, occurrences: Sequence[_Occurrence]) -> None:
    """Print the first occurrence of a fault in full, and only the sources of the others."""
    fault = occurrences[0].fault
    schedules = count(sum(each.fault.count for each in occurrences), "schedule")
    out.paragraph(Text.assemble((f"✗ {visible(_title(fault))}", "bold red"), f" ({schedules})"))
    choice = f"choice {fault.choice}: " if fault.choice else ""
    out.paragraph(choice + fault.message, prefix=Text("  "))
    if fault.reply is not None:
        out.paragraph(visible(fault.reply), prefix=_label("simplest reply"))
    if fault.trigger != "non-streaming" and (
        schedule := describe_schedule(fault.steps, fault.step, fault.hold_back, fault.max_tokens)
    ):
        out.paragraph(schedule, prefix=_label("simplest schedule"))
    out.paragraph(_describe_server_setting(occurrences[0]), prefix=_label("on a real server"))
    # The command is not wrapped, so that it can be copied.
    out.put(Text.assemble(_label("to reproduce"), visible(fault.command)))
    if other_sources := [each.source for each in occurrences[1:]]:
        out.paragraph(", ".join(other_sources), "dim", prefix=_label("also found in"))


def _label(text: str) -> Text:
    return Text(f"  {text:19}", "dim")


def describe_schedule(
    steps: Sequence[StepReport], near: int, hold_back: int, max_tokens: int | None
) -> str:
    """Say how a shrunk schedule differs from one token a step. It is empty if they are equal.

    Of many steps with several tokens, those nearest to the step `near` are quoted.
    """
    shared_steps = [index for index, step in enumerate(steps) if len(step.token_ids) > 1]
    nearest = sorted(shared_steps, key=lambda index: abs(index - near))[:_SHARED_STEPS_SHOWN]
    phrases = []
    for index in sorted(nearest):
        step = steps[index]
        phrases.append(f"{len(step.token_ids)} tokens in the step {quote(step.text)}")
    if hold_back:
        phrases.append(f"{count(hold_back, 'character')} held back")
    if max_tokens:
        phrases.append(f"truncated after {count(max_tokens, 'token')}")
    return ", ".join(phrases)


def _describe_server_setting(occurrence: _Occurrence) -> str:
    _, fault, report = occurrence
    if not report.reply_can_occur:
        return "it cannot happen with this reply, which the parser's grammar forbids"
    if not fault.server:
        return "no setting was found that causes it, but load or speculative decoding can"
    settings = []
    if fault.server.flags:
        settings.append(f"{_model_of(report).serve_command} {' '.join(fault.server.flags)}")
    if fault.server.request:
        settings.append(f"{json.dumps(fault.server.request, ensure_ascii=False)} in the request")
    return ", with ".join(settings) or "it happens with the default settings"
