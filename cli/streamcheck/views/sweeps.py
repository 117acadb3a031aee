"""What `sweep` prints: each stream's verdict, the heat map, and each fault once."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.text import Text

from streamcheck.model.wording import count, quote, visible
from streamcheck.sweeping.report import FaultReport, SweepReport
from streamcheck.sweeping.schedules import INTERVALS, MAX_HOLD_BACK
from streamcheck.views.console import Terminal

_WHEN = {
    "always": "even token by token",
    "shared-step": "when tokens share a step",
    "hold-back": "when a stop string holds text back",
    "cut": "when the token limit cuts the reply",
}
_HEAT = ("green", "yellow", "red", "bold red")


def show_sweeps(out: Terminal, reports: Sequence[SweepReport]) -> None:
    out.say(reports[0].parser, "bold")
    for report in reports:
        out.say(_summary(report), lead=Text("  "))
    out.line()
    for line in _heat_map(reports):
        out.put(line)
    out.say("· safe   - no more faults than token by token   1-9 more   ? not run", "dim")
    groups: dict[tuple[bool, str, str, str], list[tuple[str, FaultReport]]] = defaultdict(list)
    for report in reports:
        for fault in report.faults:
            source = report.source + (f" (choice {fault.choice})" if fault.choice else "")
            groups[fault.known, fault.rule, fault.place, fault.trigger].append((source, fault))
    for (known, *_), examples in sorted(groups.items(), key=lambda group: group[0][0]):
        if known:
            out.say(_title(examples[0][1]), "dim", lead=Text("known  ", "dim"))
        else:
            out.line()
            _show_fault(out, examples)
    for report in reports:
        for fixed in report.fixed:
            when = _WHEN.get(fixed["trigger"], "")
            words = f"{fixed['rule']} at {fixed['place']}, {when}: {report.source}"
            out.say(words, lead=Text("fixed  ", "green"))


def _summary(report: SweepReport) -> Text:
    new = sum(not fault.known for fault in report.faults)
    verdict = Text(count(new, "fault"), "bold red") if new else Text("no faults found", "green")
    if known := len(report.faults) - new:
        verdict = Text.assemble(
            verdict if new else ("no new faults", "green"), f" and {known} known"
        )
    covered = f" in {count(report.schedules, 'schedule')}"
    if report.schedules < report.planned:
        covered += f" of {report.planned:,}, as the budget ran out"
    if report.tokens_covered < report.tokens:
        covered += f"; steps varied at {report.tokens_covered:,} of {report.tokens:,} tokens"
        covered += ", near the markers and the ends"
    covered += "".join(f"; only compared with itself: {skip['why']}" for skip in report.skipped)
    return Text.assemble(visible(report.source), ": ", verdict, visible(covered))


def _heat_map(reports: Sequence[SweepReport]) -> Iterator[Text]:
    always = [report.heat_map[0][0] or 0 for report in reports]
    ruler = "".join(str(held).ljust(8) for held in range(0, MAX_HOLD_BACK + 1, 8))
    yield Text(f"{'':9}characters held back", "dim")
    yield Text(f"interval {ruler}", "dim")
    for n, interval in enumerate(INTERVALS):
        line = Text.assemble((f"{interval or 'all':>8} ", "dim"))
        for cells in zip(*(report.heat_map[n] for report in reports), strict=True):
            # Faults that are there token by token would otherwise hide all the others.
            more = max((cell or 0) - plain for cell, plain in zip(cells, always, strict=True))
            if more > 0:
                line.append(str(min(more, 9)), _HEAT[min(more, 3)])
            elif any(cells):
                line.append("-", "yellow")
            else:
                line.append(*(("?", "dim") if None in cells else ("·", _HEAT[0])))
        yield line


def _title(fault: FaultReport) -> str:
    return f"{fault.rule} at {fault.place}, {_WHEN[fault.trigger]}"


def _show_fault(out: Terminal, examples: Sequence[tuple[str, FaultReport]]) -> None:
    fault = examples[0][1]
    schedules = count(sum(each.count for _, each in examples), "schedule")
    out.say(Text.assemble((f"✗ {visible(_title(fault))}", "bold red"), f" ({schedules})"))
    out.say((f"choice {fault.choice}: " if fault.choice else "") + fault.message, lead=Text("  "))
    if simplest := _simplest(fault):
        out.say(simplest, lead=Text("  simplest  ", "dim"))
    out.say(_on_server(fault), lead=Text("  server    ", "dim"))
    out.put(Text.assemble(("  see it    ", "dim"), visible(fault.command)))
    if others := [source for source, _ in examples[1:]]:
        out.say(", ".join(others), "dim", lead=Text("  also in   ", "dim"))


def _simplest(fault: FaultReport) -> str:
    distance = {n: abs(n - fault.step) for n, s in enumerate(fault.steps) if len(s.token_ids) > 1}
    near = [fault.steps[n] for n in sorted(sorted(distance, key=distance.__getitem__)[:3])]
    shared = [
        f"{len(s.token_ids)} tokens in the step {quote(s.text)}"
        for s in near
        if len(s.token_ids) > 1
    ]
    held = [f"{count(fault.hold_back, 'character')} held back"] if fault.hold_back else []
    cut = [f"a cut after {count(fault.max_tokens, 'token')}"] if fault.max_tokens else []
    return ", ".join(shared + held + cut)


def _on_server(fault: FaultReport) -> str:
    if not fault.server:
        return "no setting brings it about, but load or speculative decoding can"
    flags = [f"vllm serve {' '.join(fault.server.flags)}"] if fault.server.flags else []
    fields = (
        [f"{json.dumps(fault.server.request, ensure_ascii=False)} in the request"]
        if fault.server.request
        else []
    )
    return ", with ".join(flags + fields) or "it needs no setting"
