"""Prints findings and skipped rules, and counts findings by severity."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from rich.text import Text

from streamcheck.model.finding import SEVERITIES, Finding, Skipped
from streamcheck.model.wording import count, visible
from streamcheck.rules import desync
from streamcheck.views.cells import SEVERITY_STYLES
from streamcheck.views.console import Terminal


def show_findings(out: Terminal, findings: Sequence[Finding], *, several_choices: bool) -> None:
    """Print the findings in aligned columns. With several choices, a chunk is shown as `16/1`."""
    locations = [f"chunk {f.chunk}" + (f"/{f.choice}" if several_choices else "") for f in findings]
    severity_width = max((len(f.severity) for f in findings), default=0)
    rule_width = max((len(f.rule) for f in findings), default=0)
    location_width = max(map(len, locations), default=0)
    for finding, location in zip(findings, locations, strict=True):
        prefix = Text.assemble(
            (finding.severity.ljust(severity_width + 2), SEVERITY_STYLES[finding.severity]),
            (finding.rule.ljust(rule_width + 2), "bold"),
            location.ljust(location_width + 2),
        )
        message = Text(visible(finding.message))
        if finding.cause_chunk not in (None, finding.chunk):
            message.append(f" (cause: chunk {finding.cause_chunk})", "dim")
        out.paragraph(message, prefix=prefix)
        for line in (finding.traceback or "").splitlines():
            out.put(Text(f"    {visible(line)}", "dim"))


def with_desyncs_folded(findings: Sequence[Finding], explained: Collection[int]) -> list[Finding]:
    """Leave out the desyncs at these indexes, which a diagnosis names, and make one of the rest."""
    desyncs = [
        f for n, f in enumerate(findings) if f.rule == desync.RULE.name and n not in explained
    ]
    others = [finding for finding in findings if finding.rule != desync.RULE.name]
    if len(desyncs) > 1:
        desyncs = [desyncs[0].with_remark(f"and {count(len(desyncs) - 1, 'more desync')}")]
    return others + desyncs


def show_skipped(out: Terminal, skipped: Sequence[Skipped]) -> None:
    """Print each reason once, with all the rules that were skipped for that reason."""
    rules_by_reason = defaultdict(list)
    for skip in skipped:
        rules_by_reason[str(skip.reason)].append(skip.rule)
    for reason, rules in rules_by_reason.items():
        out.paragraph(f"{', '.join(rules)}: {reason}", "dim", prefix=Text("skipped  ", "dim"))


def tally(findings: Sequence[Finding], without_faults: Text | None = None) -> Text:
    """Return, for example, "3 errors, 2 notes" or "no faults found, 2 notes".

    `without_faults` replaces "no faults found" where that would claim too much.
    """
    counts = Counter(finding.severity for finding in findings)
    phrases = [Text(count(counts[s], s), SEVERITY_STYLES[s]) for s in SEVERITIES if counts[s]]
    if not counts["error"] and not counts["warning"]:
        phrases.insert(0, without_faults or Text("no faults found", "green"))
    return Text(", ").join(phrases)
