"""Findings as lines, and what was skipped."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from rich.text import Text

from streamcheck.model.finding import SEVERITIES, Finding, Skipped
from streamcheck.model.wording import count, visible
from streamcheck.views.cells import SEVERITY_STYLES
from streamcheck.views.console import Terminal


def show_findings(out: Terminal, findings: Sequence[Finding], *, several_choices: bool) -> None:
    places = [f"chunk {f.chunk}" + (f"/{f.choice}" if several_choices else "") for f in findings]
    severity_width = max((len(f.severity) for f in findings), default=0)
    rule_width = max((len(f.rule) for f in findings), default=0)
    place_width = max(map(len, places), default=0)
    for finding, place in zip(findings, places, strict=True):
        lead = Text.assemble(
            (finding.severity.ljust(severity_width + 2), SEVERITY_STYLES[finding.severity]),
            (finding.rule.ljust(rule_width + 2), "bold"),
            place.ljust(place_width + 2),
        )
        message = Text(visible(finding.message))
        if finding.cause_chunk not in (None, finding.chunk):
            message.append(f" (cause: chunk {finding.cause_chunk})", "dim")
        out.say(message, lead=lead)
        for line in (finding.traceback or "").splitlines():
            out.put(Text(f"    {visible(line)}", "dim"))


def show_skipped(out: Terminal, skipped: Sequence[Skipped]) -> None:
    rules = defaultdict(list)
    for skip in skipped:
        rules[str(skip.reason)].append(skip.rule)
    for why, names in rules.items():
        out.say(f"{', '.join(names)}: {why}", "dim", lead=Text("skipped  ", "dim"))


def tally(findings: Sequence[Finding]) -> Text:
    counts = Counter(finding.severity for finding in findings)
    parts = [Text(count(counts[s], s), SEVERITY_STYLES[s]) for s in SEVERITIES if counts[s]]
    if not counts["error"] and not counts["warning"]:
        parts.insert(0, Text("no faults found", "green"))
    return Text(", ").join(parts)
