"""What `check` found in all its streams, by rule."""

from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from streamcheck.model.finding import SEVERITIES, Finding, Severity
from streamcheck.model.wording import count, visible
from streamcheck.views.cells import SEVERITY_STYLES
from streamcheck.views.console import Terminal


class Summary:
    """Keeps only counts, since a folder may hold thousands of streams."""

    def __init__(self) -> None:
        self._worst: Counter[Severity | None] = Counter()
        self._findings: Counter[tuple[Severity, str]] = Counter()
        self._streams: Counter[tuple[Severity, str]] = Counter()
        self._first: dict[tuple[Severity, str], str] = {}
        self.ignored = 0

    def add(self, source: str, findings: Sequence[Finding]) -> None:
        keys = [(finding.severity, finding.rule) for finding in findings]
        self._findings.update(keys)
        self._streams.update(set(keys))
        self._first = dict.fromkeys(keys, source) | self._first
        self._worst[min((key[0] for key in keys), key=SEVERITIES.index, default=None)] += 1

    def show(self, out: Terminal, unread: int) -> None:
        """One stream's findings are their own summary."""
        if self._worst.total() + unread > 1:
            out.line()
            out.say(self._headline(unread), "bold")
            self._show_rules(out)
        if self.ignored:
            out.say(count(self.ignored, "finding"), "dim", lead=Text("ignored  ", "dim"))

    def _headline(self, unread: int) -> str:
        worst = self._worst
        groups = {
            "with errors": worst["error"],
            "with warnings": worst["warning"],
            "with no fault": worst["note"] + worst[None],
            "not read": unread,
        }
        listed = ", ".join(f"{number:,} {what}" for what, number in groups.items() if number)
        return f"{count(worst.total() + unread, 'stream')}: {listed}"

    def _show_rules(self, out: Terminal) -> None:
        keys = sorted(self._findings, key=lambda k: (SEVERITIES.index(k[0]), -self._findings[k], k))
        width = max((len(rule) for _, rule in keys), default=0)
        digits = len(f"{max(self._findings.values(), default=0):,}")
        for key in keys:
            severity, rule = key
            lead = Text.assemble(
                (severity.ljust(9), SEVERITY_STYLES[severity]),
                (rule.ljust(width + 2), "bold"),
                f"{self._findings[key]:>{digits},} in ",
            )
            streams, first = self._streams[key], visible(self._first[key])
            out.say(first if streams == 1 else f"{streams:,} streams, first {first}", lead=lead)
