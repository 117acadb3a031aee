"""The summary that `check` prints last: how many findings each rule had, in how many streams."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct
from rich.text import Text

from streamcheck.model.finding import SEVERITIES, Severity
from streamcheck.model.wording import count, visible
from streamcheck.views.cells import SEVERITY_STYLES
from streamcheck.views.console import Terminal

if TYPE_CHECKING:  # `replay` needs only `Omissions`, and should not wait for this import.
    from streamcheck.traffic.verdict import Verdict


class Omissions(Struct):
    """How many streams were not checked, or not to their end, for each reason."""

    unreadable: int = 0
    in_progress: int = 0
    """A running proxy has not finished with these."""
    unfinished: int = 0
    """A proxy recorded only their start. That start was checked, and is counted with the others."""
    filtered_out: int = 0
    """These were checked, but do not match an option such as `--model`."""


def show_summary(
    out: Terminal, verdicts: Sequence["Verdict"], omissions: Omissions, *, is_wanted: bool = False
) -> None:
    """For a single stream the summary would repeat its findings, so it takes `is_wanted`."""
    total = len(verdicts) + omissions.unreadable + omissions.in_progress
    if total > 1 or omissions.filtered_out or is_wanted:
        out.line()
        out.paragraph(headline(verdicts, omissions), "bold")
        _show_rules(out, verdicts)
    show_ignored(out, verdicts)


def show_ignored(out: Terminal, verdicts: Sequence["Verdict"]) -> None:
    if ignored_count := sum(each.ignored_count for each in verdicts):
        out.paragraph(count(ignored_count, "finding"), "dim", prefix=Text("ignored  ", "dim"))


def headline(verdicts: Sequence["Verdict"], omissions: Omissions | None = None) -> str:
    """Return, for example, "3 streams: 2 with errors, 1 with no fault"."""
    omissions = omissions or Omissions()
    labels = ("with errors", "with warnings", "with no fault", "refused", "read only in part")
    counts = Counter(dict.fromkeys(labels, 0))
    counts.update(map(_label, verdicts))
    counts.update({"not read": omissions.unreadable, "in progress": omissions.in_progress})
    listed = ", ".join(f"{number:,} {label}" for label, number in counts.items() if number)
    streams = count(counts.total(), "stream")
    if omissions.filtered_out:
        streams = (
            f"{counts.total():,} of {count(counts.total() + omissions.filtered_out, 'stream')}"
        )
    unfinished = f" ({omissions.unfinished:,} unfinished)" if omissions.unfinished else ""
    return f"{streams}{unfinished}: {listed or 'none matches the filters'}"


def _label(verdict: "Verdict") -> str:
    if verdict.is_faulty:
        return f"with {verdict.severity}s"
    if verdict.error is not None:
        return "refused"
    return "read only in part" if verdict.is_partly_read else "with no fault"


def _show_rules(out: Terminal, verdicts: Sequence["Verdict"]) -> None:
    names: dict[tuple[Severity, str], list[str]] = defaultdict(list)
    for verdict in verdicts:
        for finding in verdict.findings:
            names[finding.severity, finding.rule].append(verdict.name)

    def most_severe_then_most_frequent(key: tuple[Severity, str]) -> tuple[int, int, str]:
        severity, rule = key
        return SEVERITIES.index(severity), -len(names[key]), rule

    rule_width = max((len(rule) for _, rule in names), default=0)
    count_width = len(f"{max(map(len, names.values()), default=0):,}")
    for key in sorted(names, key=most_severe_then_most_frequent):
        severity, rule = key
        prefix = Text.assemble(
            (severity.ljust(9), SEVERITY_STYLES[severity]),
            (rule.ljust(rule_width + 2), "bold"),
            f"{len(names[key]):>{count_width},} in ",
        )
        streams, first = len(set(names[key])), visible(names[key][0])
        out.paragraph(
            first if streams == 1 else f"{streams:,} streams, first {first}", prefix=prefix
        )
