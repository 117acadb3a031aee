"""Prints a sweep: a line for each input, one heat map for all of them, and each cause once."""

import io
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.text import Text

from streamcheck.model.wording import count, quote, shorten, visible
from streamcheck.rules import lost_text
from streamcheck.steps.models import STEP_MODELS
from streamcheck.steps.step_model import StepModel
from streamcheck.sweeping.report import FaultReport, StepReport, SweepReport
from streamcheck.sweeping.schedules import INTERVALS, MAX_HOLD_BACK
from streamcheck.views.console import Terminal

_TRIGGER_PHRASES = {
    "always": "even token by token",
    "non-streaming": "when the request is not streamed",
    "shared-step": "when tokens share a step",
    "hold-back": "when a stop string holds text back",
    "cut": "when the token limit truncates the reply",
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
_SOURCES_SHOWN = 3
_LONGEST_REPLY = 240


class _Occurrence(NamedTuple):
    """A fault as it was found in one input."""

    source: str
    fault: FaultReport
    report: SweepReport


def show_sweeps(out: Terminal, reports: Sequence[SweepReport]) -> None:
    """Print the reports of one parser. The baseline's known and fixed faults get one line each."""
    out.paragraph(visible(reports[0].parser), "bold")
    in_full = [each for each in reports if not each.generated or len(reports) == 1]
    for report in in_full:
        out.paragraph(_summary(report.source, [report]), prefix=Text("  "))
    if generated := [each for each in reports if each.generated and len(reports) > 1]:
        name = f"{len(generated):,} generated {'reply' if len(generated) == 1 else 'replies'}"
        out.paragraph(_summary(name, generated), prefix=Text("  "))
    if any(report.tokenizer == "stand-in" for report in reports):
        out.paragraph(_STAND_IN_CAVEAT, "dim", prefix=Text("  "))
    for note in dict.fromkeys(note for report in reports for note in report.notes):
        out.paragraph(note, prefix=Text("  note: ", "dim"))
    warnings = {each["rule"]: each for report in reversed(reports) for each in report.warnings}
    for rule, warning in warnings.items():
        out.paragraph(f"{rule}: {warning['message']}", prefix=Text("  warning: ", "yellow"))
    if mapped := [each for each in reports if _model_of(each).serve_command and not each.generated]:
        out.line()
        for line in _heat_map(mapped):
            out.put(line)
        for legend_line in _HEAT_MAP_LEGEND:
            out.paragraph(legend_line, "dim")
    show_causes(out, reports)
    _show_baseline(out, reports)


def faults_as_text(reports: Sequence[SweepReport]) -> str:
    """Return the faults that are not in the baseline as plain text, for a failing test."""
    out, text = Terminal(), io.StringIO()
    out.file, out.wraps_prose = text, False
    for report in (each for each in reports if any(not fault.known for fault in each.faults)):
        out.paragraph(_summary(f"{report.parser} on {report.source}", [report]))
        show_causes(out, [report])
    return Text.from_ansi(text.getvalue()).plain.rstrip()


def _occurrences(reports: Sequence[SweepReport]) -> Iterator[_Occurrence]:
    for report in reports:
        for fault in report.faults:
            source = report.source + (f" (choice {fault.choice})" if fault.choice else "")
            yield _Occurrence(source, fault, report)


def show_causes(out: Terminal, reports: Sequence[SweepReport]) -> None:
    causes: dict[int, list[_Occurrence]] = defaultdict(list)
    for each in _occurrences(reports):
        if not each.fault.known:
            causes[each.fault.cause].append(each)
    for _, occurrences in sorted(causes.items()):
        out.line()
        _show_cause(out, sorted(occurrences, key=_simplicity))


def _simplicity(occurrence: _Occurrence) -> tuple[int, ...]:
    """The first of a cause's faults is shown in full, so it should be a real and ordinary one."""
    _, fault, report = occurrence
    return (
        not report.reply_can_occur,
        fault.baseline != "worse",
        list(_TRIGGER_PHRASES).index(fault.trigger),
        fault.server is None,
        fault.rule.endswith("-mismatch"),
        report.generated,
        fault.hold_back,
    )


def _show_baseline(out: Terminal, reports: Sequence[SweepReport]) -> None:
    titles: dict[tuple[str, str], list[str]] = defaultdict(list)
    for source, fault, _ in _occurrences(reports):
        if fault.known:
            titles[fault.baseline or "known", title_of(fault)].append(source)
    for report in reports:
        for fixed in report.fixed:
            trigger = _TRIGGER_PHRASES.get(fixed["trigger"], "")
            titles["fixed", f"{fixed['rule']} at {fixed['place']}, {trigger}"] += [report.source]
    for label, style in (("known", "dim"), ("unchecked", "yellow"), ("fixed", "green")):
        for (_, title), sources in (each for each in titles.items() if each[0][0] == label):
            where = "" if label == "known" else f": {listed(sources)}"
            out.paragraph(
                title + where, style * (label == "known"), prefix=Text(f"{label}  ", style)
            )
    if any(label == "unchecked" for label, _ in titles):
        out.paragraph(
            "An earlier release saved the baseline, and did not look for the unchecked faults. "
            "They count once you delete the baseline and save it anew.",
            "yellow",
        )


def listed(sources: Sequence[str]) -> str:
    names = list(dict.fromkeys(sources))
    more = len(names) - _SOURCES_SHOWN
    return ", ".join(names[:_SOURCES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def _summary(name: str, reports: Sequence[SweepReport]) -> Text:
    """Summarise one input, or all the generated replies together."""
    faults = [fault for report in reports for fault in report.faults]
    new = sum(not fault.known for fault in faults)
    if not any(report.planned for report in reports):  # A note says why.
        return Text.assemble(visible(name), ": ", ("not swept", "yellow"))
    if new:
        verdict = Text(count(new, "fault"), "bold red")
    else:
        verdict = Text("no new faults" if faults else "no faults found", "green")
    details = f" and {len(faults) - new} known" if new < len(faults) else ""
    if ignored := sum(report.ignored for report in reports):
        details += f" and {ignored} ignored"
    run, planned = sum(r.schedules for r in reports), sum(r.planned for r in reports)
    details += f" in {count(run, 'schedule')}"
    if run < planned:
        details += f" of {planned:,}, as the budget ran out"
    report, caveats = reports[0], ""
    if report.tokens_covered < report.tokens and len(reports) == 1:
        details += f"; step boundaries were tried at {report.tokens_covered:,} of {report.tokens:,}"
        details += " tokens, near the markers and at both ends of the reply"
    for skip in report.skipped:
        if skip["rule"] == lost_text.RULE.name:
            caveats += ", but the output was compared only with the parser's own at one token a "
            caveats += f"step: {skip['why']}"
    if forbidden := sum(not each.reply_can_occur for each in reports):
        which = "this reply" if len(reports) == 1 else f"{forbidden:,} of them"
        caveats += f"; {which} cannot occur on a real server, as the parser's grammar forbids it"
    return Text.assemble(
        visible(name), ": ", verdict, visible(details), (visible(caveats), "yellow")
    )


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


def title_of(fault: FaultReport) -> str:
    return f"{fault.rule} at {fault.place}, {_TRIGGER_PHRASES[fault.trigger]}"


def _show_cause(out: Terminal, occurrences: Sequence[_Occurrence]) -> None:
    """Print the first fault of a cause in full, and only the titles and sources of the others."""
    fault = occurrences[0].fault
    schedules = count(
        sum(each.fault.count for each in occurrences if title_of(each.fault) == title_of(fault)),
        "schedule",
    )
    out.paragraph(Text.assemble((f"✗ {visible(title_of(fault))}", "bold red"), f" ({schedules})"))
    choice = f"choice {fault.choice}: " if fault.choice else ""
    out.paragraph(choice + fault.message, prefix=Text("  "))
    if fault.worse:
        out.paragraph(fault.worse, "bold red", prefix=_label("known, but worse"))
    if fault.reply is not None:
        out.paragraph(shorten(fault.reply, _LONGEST_REPLY), prefix=_label("simplest reply"))
    schedule = describe_schedule(fault.steps, fault.step, fault.hold_back, fault.max_tokens)
    if schedule and fault.trigger != "non-streaming":
        out.paragraph(schedule, prefix=_label("simplest schedule"))
    out.paragraph(_describe_server_setting(occurrences[0]), prefix=_label("on a real server"))
    trace = f"add --trace {fault.trace_chunk} to the command below" if fault.trace_chunk else None
    if where := ": ".join(filter(None, [fault.location, trace])):
        out.paragraph(where, prefix=_label("first goes wrong"))
    # The command is not wrapped, so that it can be copied.
    out.put(Text.assemble(_label("to reproduce"), visible(fault.command)))
    titles = dict.fromkeys(title_of(each.fault) for each in occurrences)
    for number, title in enumerate(list(titles)[1:]):
        out.paragraph(title, prefix=_label("" if number else "same cause"))
    sources = [each.source for each in occurrences]
    if fault.reply is None:
        sources = [each for each in sources if each != sources[0]]
    if sources:
        label = "also found in" if fault.reply is None else "found in"
        out.paragraph(listed(sources), "dim", prefix=_label(label))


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
