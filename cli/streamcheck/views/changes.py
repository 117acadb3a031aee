"""Prints `diff`: a verdict, and then each change once, with its smallest example."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.text import Text

from streamcheck.model.wording import count, shorten, visible
from streamcheck.sweeping.comparing import CHANGE_KINDS
from streamcheck.sweeping.diff_report import ChangeReport, DiffReport
from streamcheck.views.console import Terminal
from streamcheck.views.sweeps import describe_schedule

_STYLES = {"new": "bold red", "changed": "bold yellow", "fixed": "bold green"}
_INDENT = Text(" " * 9)
_SHOWN_IN_FULL = 3
"""With more changes than this, only the first is shown in full."""
_SHOWN_BRIEFLY = 7


class _Group(NamedTuple):
    """One change, as it was found in all the inputs."""

    source: str
    example: ChangeReport
    input_count: int
    is_partial: bool
    """Under some schedules, both parsers have the fault."""


def show_changes(out: Terminal, reports: Sequence[DiffReport], *, show_all: bool) -> None:
    groups = _grouped(reports)
    out.paragraph(f"{reports[0].old} → {reports[0].new}", "bold")
    out.paragraph(_verdict(reports, groups))
    in_full = len(groups) if show_all or len(groups) <= _SHOWN_IN_FULL else 1
    for group in groups[:in_full]:
        out.line()
        _show_in_full(out, group)
    brief = groups[in_full:]
    if brief:
        out.line()
    for group in brief[:_SHOWN_BRIEFLY]:
        _show_briefly(out, group)
    notes = list(_notes(reports, groups))
    if brief:
        hidden = len(brief) - _SHOWN_BRIEFLY
        more = f"{hidden:,} more, and " if hidden > 0 else ""
        notes.append(f"--all shows {more}each example in full, with its command.")
    if notes:
        out.paragraph(" ".join(notes), "dim")


def _grouped(reports: Sequence[DiffReport]) -> list[_Group]:
    """New faults come first. Within each kind, those that ordinary traffic meets come first."""
    found: dict[object, list[tuple[str, ChangeReport]]] = defaultdict(list)
    for report in reports:
        for change in report.changes:
            source = report.source + (f" (choice {change.choice})" if change.choice else "")
            found[change.change, change.rule, change.place].append((source, change))
    shared = {(each["rule"], each["place"]) for report in reports for each in report.shared}
    groups = []
    for occurrences in found.values():
        source, example = min(occurrences, key=lambda each: _size(each[1]))
        is_partial = (example.rule, example.place) in shared
        groups.append(_Group(source, example, len(occurrences), is_partial))

    def rank(group: _Group) -> tuple[int, ...]:
        kind = [*map(str, CHANGE_KINDS)].index(group.example.change)
        return kind, *_size(group.example)[:3], -group.input_count

    return sorted(groups, key=rank)


def _size(change: ChangeReport) -> tuple[int, ...]:
    tokens = sum(len(step.token_ids) for step in change.steps)
    merged = tokens - len(change.steps)
    return bool(change.max_tokens), bool(change.hold_back), bool(merged), merged, tokens


def _verdict(reports: Sequence[DiffReport], groups: Sequence[_Group]) -> Text:
    counts = Counter(group.example.change for group in groups)
    kinds = [Text(f"{counts[kind]} {kind}", _STYLES[kind]) for kind in CHANGE_KINDS if counts[kind]]
    verdict = Text(", ").join(kinds) or Text("no changes", "green")
    run, planned = (
        sum(each) for each in zip(*((r.schedules, r.planned) for r in reports), strict=True)
    )
    replies = "1 reply" if len(reports) == 1 else f"{len(reports):,} replies"
    verdict.append(f" in {replies} under {count(run, 'schedule')}")
    if run < planned:
        verdict.append(f" of {planned:,}, as the budget ran out", "yellow")
    if reasons := [each.unjudged for each in reports if each.unjudged]:
        caveat = f"; for {len(reasons):,} of the replies, lost text is only a change: {reasons[0]}"
        verdict.append(visible(caveat), "yellow")
    return verdict


def _notes(reports: Sequence[DiffReport], groups: Sequence[_Group]) -> Iterator[str]:
    if shared := {tuple(each.values()) for report in reports for each in report.shared}:
        yield f"The two have {count(len(shared), 'fault')} in common, which sweep shows."
    if not groups and (retimed := sum(each.retimed for each in reports)):
        yield f"Under {count(retimed, 'schedule')}, the same reply is sent in other deltas."


def _show_title(out: Terminal, group: _Group) -> None:
    change = group.example
    title = f"{change.rule} at {change.place}" if change.rule else change.place
    remarks = [f"{group.input_count:,} replies"] if group.input_count > 1 else []
    if group.is_partial and change.change != "changed":
        remarks.append("in part" if change.change == "fixed" else "under more schedules")
    remark = f" ({', '.join(remarks)})" if remarks else ""
    text = Text.assemble((visible(title), "bold"), (remark, "dim"))
    out.paragraph(text, prefix=Text(change.change.ljust(9), _STYLES[change.change]))


def _example(group: _Group) -> str:
    change = group.example
    schedule = describe_schedule(
        change.steps, len(change.steps), change.hold_back, change.max_tokens
    )
    return f"{group.source}, {schedule or 'one token a step'}"


def _show_in_full(out: Terminal, group: _Group) -> None:
    change = group.example
    _show_title(out, group)
    if change.rule:
        out.paragraph(change.message, prefix=_INDENT)
    out.paragraph(_example(group), prefix=Text("  on     ", "dim"))
    if change.part:
        for label, text in (("old", change.old), ("new", change.new)):
            shown = f'{change.part} "{text}"' if text else f"no {change.part}"
            out.paragraph(shown, prefix=Text(f"  {label}    ", "dim"))
    # The command is not wrapped, so that it can be copied.
    out.put(Text.assemble(("  run    ", "dim"), visible(change.command)))


def _show_briefly(out: Terminal, group: _Group) -> None:
    _show_title(out, group)
    out.put(Text.assemble(_INDENT, (shorten(_example(group), 80 - len(_INDENT)), "dim")))
