"""Prints `diff` over many parsers or releases: the changes, and then a summary of them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from rich.text import Text

from streamcheck.model.wording import count, visible
from streamcheck.sweeping.diff_report import DiffReport
from streamcheck.views.changes import show_changes, tally_changes
from streamcheck.views.console import Terminal


class Compared(NamedTuple):
    """One parser of two engines, or one release against the one before it."""

    name: str
    reports: Sequence[DiffReport] = ()
    """Empty for the first release of a range, and if it was not run."""
    not_run: str | None = None
    was_removed: bool = False
    """The old engine could run it, and the new one cannot."""
    specs: Sequence[str] = ()
    as_recorded: Sequence[str] | None = None
    """The rules that find an error in a replay of the recordings, if the inputs are any."""

    @property
    def has_changed(self) -> bool:
        return any(report.changes for report in self.reports)

    @property
    def needs_review(self) -> bool:
        return self.was_removed or any(report.needs_review for report in self.reports)


def show_releases_changed(out: Terminal, rows: Sequence[Compared], *, show_all: bool) -> None:
    changed = [row for row in rows if row.has_changed]
    for row in changed:
        show_changes(out, row.reports, show_all=show_all)
        out.line()
    names = ", ".join(row.name for row in changed)
    verdict = f"The result changes at {names}" if changed else "The result does not change"
    out.paragraph(f"{verdict}, in {_coverage(rows, 'release')}", "bold")
    width, errors_before = max(len(row.name) for row in rows) + 2, None
    for row in rows:
        is_first = not (row.reports or row.not_run)
        text = Text("the first", "dim") if is_first else _outcome(row)
        if row.as_recorded is not None and row.as_recorded != errors_before:
            errors_before = row.as_recorded
            text.append("; as recorded: ")
            text.append(
                ", ".join(errors_before) or "no errors", "red" if errors_before else "green"
            )
        out.paragraph(text, prefix=Text(f"  {row.name:{width}}"))


def show_parsers_changed(out: Terminal, rows: Sequence[Compared], *, show_all: bool) -> None:
    changed = [row for row in rows if row.has_changed or row.was_removed]
    by_specs = {tuple(row.specs): row for row in changed if row.reports}
    for row in by_specs.values() if show_all or len(by_specs) == 1 else ():
        show_changes(out, row.reports, show_all=show_all)
        out.line()
    verdict = f"{len(changed):,} changed" if changed else "No changes"
    out.paragraph(f"{verdict}, in {_coverage(rows, 'parser')}", "bold")
    width = max((len(row.name) for row in changed), default=0) + 2
    for row in changed:
        out.paragraph(_outcome(row), prefix=Text(visible(f"  {row.name:{width}}")))
    show_not_run(out, [(r.name, r.not_run) for r in rows if r.not_run and not r.was_removed])
    if len(by_specs) > 1 and not show_all:
        old, new = next(iter(by_specs))
        out.line()
        out.paragraph("--all shows each change. For one parser, name it in place of *:", "dim")
        out.put(Text(visible(f"  -p {old} -p {new}")))


def show_not_run(out: Terminal, reasons: Sequence[tuple[str, str]]) -> None:
    """Print each reason once, after the names of all the parsers that it applies to."""
    names_by_reason = defaultdict(list)
    for name, reason in reasons:
        names_by_reason[reason].append(name)
    if reasons:
        out.line()
        out.paragraph("Not run", "bold")
    for reason, names in names_by_reason.items():
        out.paragraph(f"{', '.join(dict.fromkeys(names))}: {reason}", prefix=Text("  "))


def _coverage(rows: Sequence[Compared], noun: str) -> str:
    run = sum(not row.not_run or row.was_removed for row in rows)
    text = count(run, noun) + (f" of {len(rows):,}" if run < len(rows) else "")
    is_cut = any(each.schedules < each.planned for row in rows for each in row.reports)
    return text + ("; the budget ran out, so there may be more" if is_cut else "")


def _outcome(row: Compared) -> Text:
    if row.not_run:
        return Text(
            visible(row.not_run if row.was_removed else f"not run: {row.not_run}"), "yellow"
        )
    return tally_changes(row.reports) or Text("no changes", "dim")
