"""Prints `diff`: a verdict, and then each change once, with its smallest example."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.text import Text

from streamcheck.model.wording import count, quote, shorten, visible
from streamcheck.sweeping.classifying import CHANGE_KINDS
from streamcheck.sweeping.diff_report import ChangeReport, DiffReport
from streamcheck.views.cells import CHANGE_STYLES
from streamcheck.views.console import Terminal
from streamcheck.views.sweeps import describe_schedule, listed

_INDENT = " " * 9
_MOST_SHOWN_IN_FULL = 2
_LINES_FOR_CHANGES = 18
"""With the lines above and below them, that fills a screen of 24."""
_LONGEST_REPLY = 240


class _Group(NamedTuple):
    """One change, as it was found in all the inputs."""

    example: ChangeReport
    sources: list[str]
    """The first is that of the example."""
    is_partial: bool
    """Under some schedules, both parsers have the fault."""


def show_changes(out: Terminal, reports: Sequence[DiffReport], *, show_all: bool) -> None:
    groups = _grouped(reports)
    out.paragraph(f"{reports[0].old} → {reports[0].new}", "bold")
    out.paragraph(_verdict(reports))
    notes = list(_notes(reports, groups))
    if show_all or len(groups) <= _MOST_SHOWN_IN_FULL:
        for group in groups:
            out.line()
            _show_in_full(out, group)
    else:
        out.line()
        hidden = _show_briefly(out, groups)
        more = f"{hidden:,} more, and " if hidden else ""
        notes.append(f"--all shows {more}each example in full, with its command.")
    for note in notes:
        out.paragraph(note, "dim")


def _grouped(reports: Sequence[DiffReport]) -> list[_Group]:
    """New faults come first. Within each kind, those that ordinary traffic meets come first."""
    found: dict[object, list[tuple[str, ChangeReport]]] = defaultdict(list)
    for report in reports:
        for change in report.changes:
            source = report.source + (f" (choice {change.choice})" if change.choice else "")
            found[change.key].append((source, change))
    shared = {(each["rule"], each["place"]) for report in reports for each in report.shared}
    groups = []
    for occurrences in found.values():
        sources, [example, *_] = zip(*sorted(occurrences, key=lambda o: o[1].rank), strict=True)
        is_partial = example.streamed and (example.rule, example.place) in shared
        groups.append(_Group(example, list(sources), is_partial))
    kinds: Sequence[str] = CHANGE_KINDS
    return sorted(groups, key=lambda each: (kinds.index(each.example.change), each.example.rank))


def tally_changes(reports: Sequence[DiffReport]) -> Text:
    """Return, for example, "2 new, 1 fixed". It is empty if there are no changes."""
    distinct = {each.key: each for report in reports for each in report.changes}
    counts = Counter(each.change for each in distinct.values())
    phrases = (Text(f"{counts[k]} {k}", CHANGE_STYLES[k]) for k in CHANGE_KINDS if counts[k])
    return Text(", ").join(phrases)


def _verdict(reports: Sequence[DiffReport]) -> Text:
    verdict = tally_changes(reports) or Text("no changes", "green")
    run, planned = sum(r.schedules for r in reports), sum(r.planned for r in reports)
    compared = sum(bool(each.planned) for each in reports)
    verdict.append(f" in {_replies(compared)} under {count(run, 'schedule')}")
    if left_out := len(reports) - compared:
        verdict.append(f"; {left_out:,} more cannot occur on one of the two servers", "yellow")
    if run < planned:
        verdict.append(f" of {planned:,}, as the budget ran out", "yellow")
    if reasons := [each.unjudged for each in reports if each.unjudged]:
        caveat = f"; in {_replies(len(reasons))}, lost text counts only as changed: {reasons[0]}"
        verdict.append(visible(caveat), "yellow")
    return verdict


def _replies(number: int) -> str:
    return "1 reply" if number == 1 else f"{number:,} replies"


def _notes(reports: Sequence[DiffReport], groups: Sequence[_Group]) -> Iterator[str]:
    if shared := {tuple(each.values()) for report in reports for each in report.shared}:
        yield f"The two have {count(len(shared), 'fault')} in common, which sweep shows."
    if not groups and (retimed := sum(each.retimed for each in reports)):
        yield f"Under {count(retimed, 'schedule')}, the same reply is sent in other deltas."


def _title(group: _Group) -> Text:
    change = group.example
    title = f"{change.rule} at {change.place}" if change.rule else change.place
    remark = ""
    if group.is_partial and change.change != "changed":
        remark = ", in part" if change.change == "fixed" else ", in more cases"
    return Text.assemble(_kind(change), (visible(title), "bold"), remark)


def _kind(change: ChangeReport) -> Text:
    return Text(change.change.ljust(len(_INDENT)), CHANGE_STYLES[change.change])


def _example(group: _Group) -> str:
    change = group.example
    steps = change.steps
    schedule = describe_schedule(steps, len(steps), change.hold_back, change.max_tokens)
    how = (schedule or "one token a step") if change.streamed else "without streaming"
    return f"{group.sources[0]}, {how}"


def _show_in_full(out: Terminal, group: _Group) -> None:
    change = group.example

    def row(label: str, text: str) -> None:
        out.paragraph(text, prefix=Text(f"  {label}".ljust(len(_INDENT)), "dim"))

    out.paragraph(_title(group))
    if change.rule:
        row("", change.message)
    row("on", _example(group))
    if change.reply is not None:
        row("reply", shorten(change.reply, _LONGEST_REPLY))
    if change.part:
        for label, text in (("old", change.old), ("new", change.new)):
            row(label, f'{change.part} "{text}"' if text else f"no {change.part}")
    # The command is not wrapped, so that it can be copied.
    out.put(Text.assemble(("  run    ", "dim"), visible(change.command)))
    if others := group.sources[1:]:
        row("also", listed(others))


def _show_briefly(out: Terminal, groups: Sequence[_Group]) -> int:
    """Give the first changes two lines and the others one. Return how many did not fit."""
    shown = _fair_share(groups)
    for number, group in enumerate(shown):
        change = group.example
        old, new = (quote(each or "") for each in (change.old, change.new))
        what = change.message if change.rule else f"{old} → {new}"
        example = _example(group).removeprefix("scenario:")
        lines = [
            Text.assemble(_title(group), (visible(f": {example}"), "dim")),
            Text(_INDENT + what),
        ]
        if number >= _LINES_FOR_CHANGES - len(shown):
            name = Text(visible(change.rule or change.place), "bold")
            lines = [Text.assemble(_kind(change), name, ": ", what)]
        for line in lines:
            line.truncate(out.width, overflow="ellipsis")
            out.put(line)
    return len(groups) - len(shown)


def _fair_share(groups: Sequence[_Group]) -> list[_Group]:
    """If there are too many, keep the first of each kind, so that one kind hides no other."""
    seen: Counter[str] = Counter()
    turns = []
    for index, group in enumerate(groups):
        seen[group.example.change] += 1
        turns.append((seen[group.example.change], index))
    return [groups[i] for i in sorted(index for _, index in sorted(turns)[:_LINES_FOR_CHANGES])]
