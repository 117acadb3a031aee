"""The summary that `check` prints last: how many findings each rule had, in how many streams."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from rich.text import Text

from streamcheck.model.finding import SEVERITIES, Finding, Severity
from streamcheck.model.wording import count, visible
from streamcheck.views.cells import SEVERITY_STYLES
from streamcheck.views.console import Terminal

_SeverityAndRule = tuple[Severity, str]


@dataclass
class Omissions:
    """How many streams were not checked, or not to their end, for each reason."""

    unreadable: int = 0
    in_progress: int = 0
    """A running proxy has not finished with these."""
    unfinished: int = 0
    """A proxy recorded only their start. That start was checked, and is counted with the others."""


class Summary:
    """Keeps only counts and not the findings, since a folder may hold thousands of streams."""

    def __init__(self) -> None:
        self._streams_by_worst_severity: Counter[Severity | None] = Counter()
        self._finding_counts: Counter[_SeverityAndRule] = Counter()
        self._stream_counts: Counter[_SeverityAndRule] = Counter()
        self._first_source: dict[_SeverityAndRule, str] = {}
        self._partly_read_count = 0
        """How many streams have no fault, but are in a file that was not all understood."""
        self.ignored_count = 0
        """How many findings `--ignore` removed."""

    def add(self, source: str, findings: Sequence[Finding], *, is_partly_read: bool) -> None:
        keys = [(finding.severity, finding.rule) for finding in findings]
        self._finding_counts.update(keys)
        self._stream_counts.update(set(keys))
        for key in keys:
            self._first_source.setdefault(key, source)
        worst = min((severity for severity, _ in keys), key=SEVERITIES.index, default=None)
        self._streams_by_worst_severity[worst] += 1
        self._partly_read_count += is_partly_read and worst in (None, "note")

    def show(self, out: Terminal, omissions: Omissions) -> None:
        """Print the summary. For a single stream it would repeat the findings, and is left out."""
        total = self._streams_by_worst_severity.total()
        total += omissions.unreadable + omissions.in_progress
        if total > 1:
            out.line()
            out.paragraph(self._headline(total, omissions), "bold")
            self._show_rules(out)
        if self.ignored_count:
            out.paragraph(
                count(self.ignored_count, "finding"), "dim", prefix=Text("ignored  ", "dim")
            )

    def _headline(self, total: int, omissions: Omissions) -> str:
        streams = self._streams_by_worst_severity
        groups = {
            "with errors": streams["error"],
            "with warnings": streams["warning"],
            "with no fault": streams["note"] + streams[None] - self._partly_read_count,
            "read only in part": self._partly_read_count,
            "not read": omissions.unreadable,
            "in progress": omissions.in_progress,
        }
        listed = ", ".join(f"{number:,} {label}" for label, number in groups.items() if number)
        unfinished = f" ({omissions.unfinished:,} unfinished)" if omissions.unfinished else ""
        return f"{count(total, 'stream')}{unfinished}: {listed}"

    def _show_rules(self, out: Terminal) -> None:
        counts = self._finding_counts

        def most_severe_then_most_frequent(key: _SeverityAndRule) -> tuple[int, int, str]:
            severity, rule = key
            return SEVERITIES.index(severity), -counts[key], rule

        rule_width = max((len(rule) for _, rule in counts), default=0)
        count_width = len(f"{max(counts.values(), default=0):,}")
        for key in sorted(counts, key=most_severe_then_most_frequent):
            severity, rule = key
            prefix = Text.assemble(
                (severity.ljust(9), SEVERITY_STYLES[severity]),
                (rule.ljust(rule_width + 2), "bold"),
                f"{counts[key]:>{count_width},} in ",
            )
            streams, first = self._stream_counts[key], visible(self._first_source[key])
            out.paragraph(
                first if streams == 1 else f"{streams:,} streams, first {first}", prefix=prefix
            )
