"""What `check` prints for a folder: a line for each faulty stream, each diagnosis once, and totals.

The lines come first, so that the diagnoses and the totals stay on the screen, even after thousands.
"""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace
from rich.text import Text

from streamcheck.model.diagnosis import Diagnosis
from streamcheck.model.finding import SEVERITIES, Severity
from streamcheck.model.wording import count, shorten, visible
from streamcheck.traffic.selecting import GroupBy, conversation_of, grouped, server_of
from streamcheck.traffic.verdict import Verdict
from streamcheck.views.cells import SEVERITY_STYLES, SEVERITY_SYMBOLS
from streamcheck.views.console import Terminal
from streamcheck.views.diagnoses import bold_label, show_cause_and_fixes
from streamcheck.views.summary import Omissions, headline, show_ignored

_LABEL_WIDTH = len("ignored  ")
_NARROWEST_VERDICT = 12


class Occurrence(NamedTuple):
    verdict: Verdict
    diagnosis: Diagnosis

    @property
    def severity(self) -> Severity:
        return self.verdict.findings[self.diagnosis.findings[0]].severity


def verdict_symbol(verdict: Verdict) -> Text:
    if verdict.severity and verdict.is_faulty:
        return Text(SEVERITY_SYMBOLS[verdict.severity], SEVERITY_STYLES[verdict.severity])
    return Text("✓", "green") if verdict.error is None else Text("–", "cyan")


def verdict_words(
    verdict: Verdict, damaged_since_turn: int | None = None, width: int | None = None
) -> Text:
    """Say in a few words what is wrong with a stream. It is the rules that give way to `width`."""
    if verdict.severity and verdict.is_faulty:
        rules = ", ".join(dict.fromkeys(fault.rule for fault in verdict.faults))
        words = Text(rules, SEVERITY_STYLES[verdict.severity])
    elif verdict.error is not None:
        words = Text(f"refused: {shorten(verdict.error, 80)}", "cyan")
    elif verdict.is_partly_read:
        words = Text("read only in part", "yellow")
    else:
        words = Text("no faults found" if verdict.is_text_checked else "no faults, text unchecked")
    origin = f" (damage from turn {damaged_since_turn})" if damaged_since_turn else ""
    if width is not None:
        if origin and width - len(origin) < _NARROWEST_VERDICT:
            origin = f" (from turn {damaged_since_turn})"
        words.truncate(max(width - len(origin), _NARROWEST_VERDICT), overflow="ellipsis")
    return Text.assemble(words, origin)


def turn_counts(verdicts: Iterable[Verdict]) -> dict[str, int]:
    """Return the number of each conversation's last turn."""
    counts: dict[str, int] = defaultdict(int)
    for place in filter(None, (each.place for each in verdicts)):
        counts[place.first] = max(counts[place.first], place.turn)
    return counts


def turn_label(verdict: Verdict, counts: dict[str, int]) -> str:
    """Return, for example, "turn 2/3". A conversation of one turn needs none."""
    place = verdict.place
    return f"turn {place.turn}/{counts[place.first]}" if place and counts[place.first] > 1 else ""


def show_place(out: Terminal, verdict: Verdict) -> None:
    """Under a stream's details, say which turn it continues."""
    if (place := verdict.place) and place.previous:
        text = f"{place.turn}, after {place.previous}"
        if place.damage_began_in:
            text += f"; its history has damage that began in {place.damage_began_in}"
        out.paragraph(text, "dim", prefix=_label("turn"))


class Overview:
    def __init__(self, out: Terminal, all_verdicts: Sequence[Verdict], shows_healthy: bool) -> None:
        """`all_verdicts` has those that are filtered out too, as they may be a shown one's turn."""
        self._out, self._shows_healthy = out, shows_healthy
        self._turn_counts = turn_counts(all_verdicts)
        self._by_name = {each.name: each for each in all_verdicts}
        self._turns = {each.name: each.place.turn for each in all_verdicts if each.place}
        origins = (each.place.damage_began_in for each in all_verdicts if each.place)
        self._times_sent_back = Counter(filter(None, origins))

    def show(self, verdicts: Sequence[Verdict], omissions: Omissions, by: GroupBy | None) -> None:
        if by:
            self._show_groups(verdicts, by)
        elif listed := list(filter(self._is_listed, verdicts)):
            self._show_streams(listed)
            self._out.line()
        groups = grouped_diagnoses(verdicts)
        for group in groups:
            self._show_diagnosis(group, is_only_one=len(groups) == 1)
        self._show_totals(verdicts, omissions)
        if groups:
            self._out.put(
                Text.assemble(_label("more"), visible(self._command(groups[0][0].verdict)))
            )

    def _command(self, verdict: Verdict) -> str:
        """Return the command that shows its details, which may take other turns to find."""
        place = verdict.place if verdict.is_revised else None
        names = filter(None, (place.damage_began_in, place.previous) if place else ())
        sources = dict.fromkeys([*(self._by_name[name].source for name in names), verdict.source])
        words = [f"./{source}" if source.startswith("-") else source for source in sources]
        if verdict.position.total > 1 and not place:
            words += ["--stream", str(verdict.position.number)]
        return shlex.join(["streamcheck", "check", *words])

    def _is_listed(self, verdict: Verdict) -> bool:
        is_damaged_request = verdict.error is not None and _origin(verdict)
        return bool(self._shows_healthy or verdict.is_faulty or is_damaged_request)

    def _show_groups(self, verdicts: Sequence[Verdict], by: GroupBy) -> None:
        from statistics import median  # It is slow to import.

        for name, members in grouped(verdicts, by).items():
            listed = list(filter(self._is_listed, members))
            if by is GroupBy.CONVERSATION and not listed:
                continue  # There may be thousands of healthy ones.
            waits = [each.exchange.time_to_first_token for each in members]
            known = [wait for wait in waits if wait is not None]
            wait = f"; median first token {median(known):.2f} s" if known else ""
            title, counts = Text(visible(name), "bold"), Text(headline(members)).append(wait, "dim")
            if self._out.wraps_prose and title.cell_len + 2 + counts.cell_len > self._out.width:
                self._out.paragraph(title)
                title = Text()
            self._out.paragraph(counts, prefix=title + "  ")
            self._show_streams(members if by is GroupBy.CONVERSATION else listed, indent="  ")
        self._out.line()

    def _show_streams(self, verdicts: Sequence[Verdict], indent: str = "") -> None:
        names = [Text(visible(each.name)) for each in verdicts]
        turns = [turn_label(each, self._turn_counts) for each in verdicts]
        name_width = max((name.cell_len for name in names), default=0)
        turn_width = max(map(len, turns), default=0)
        for verdict, name, turn in zip(verdicts, names, turns, strict=True):
            name.pad_right(name_width - name.cell_len)
            start = Text.assemble(indent, verdict_symbol(verdict), " ", name, "  ")
            start.append(turn.ljust(turn_width) + "  " * bool(turn_width))
            # The name is never cut, so that it can be copied.
            width = self._out.width - start.cell_len if self._out.wraps_prose else None
            words = verdict_words(verdict, self._turns.get(_origin(verdict) or ""), width)
            self._out.put(start + words)

    def _show_diagnosis(self, group: Sequence[Occurrence], *, is_only_one: bool) -> None:
        """Describe the first of the streams that have it. Its first fix is the one to try first."""
        (verdict, diagnosis), severity = group[0], group[0].severity
        label = Text(f"{severity} in {count(len(group), 'stream')}: ", SEVERITY_STYLES[severity])
        self._out.paragraph(label + Text(visible(str(diagnosis.summary)), "bold"))
        if verdict.error:
            self._out.paragraph(shorten(verdict.error, 140), prefix=bold_label("says"))
        others = len({str(each.diagnosis.summary) for each in group}) - 1
        if len(group) > 1 or not (is_only_one and self._is_listed(verdict)):
            varies = f"; the others show it in {count(others, 'other way')}" if others else ""
            self._out.paragraph(
                verdict.name + varies, prefix=bold_label("first" if group[1:] else "file")
            )
        show_cause_and_fixes(self._out, replace(diagnosis, fixes=diagnosis.fixes[:1]))
        if later := sum(self._times_sent_back[each.verdict.name] for each in group):
            text = f"The client sent the damage back in {count(later, 'later turn')}."
            self._out.paragraph(text, prefix=bold_label("spread"))
        self._out.line()

    def _show_totals(self, verdicts: Sequence[Verdict], omissions: Omissions) -> None:
        out = self._out
        out.paragraph(headline(verdicts, omissions), "bold")
        sizes = Counter(map(conversation_of, verdicts))
        if len(sizes) < len(verdicts):
            faulty = len({conversation_of(each) for each in verdicts if each.is_faulty})
            text = f"{count(len(sizes), 'conversation')}, {faulty or 'none'} with a fault"
            out.paragraph(text, prefix=_label("in"))
        notes = Counter(
            rule
            for each in verdicts
            for rule in dict.fromkeys(f.rule for f in each.findings if f.severity == "note")
        )
        if notes:
            text = ", ".join(f"{rule} in {number:,}" for rule, number in notes.most_common())
            out.paragraph(text, "dim", prefix=_label("notes"))
        if unchecked := [v for v in verdicts if not v.is_text_checked and v.error is None]:
            text = (
                f"the text of {count(len(unchecked), 'stream')} could not be checked against "
                "its tokens: --details --all says why"
            )
            out.paragraph(text, "yellow", prefix=_label("skipped"))
        show_ignored(out, verdicts)


def _origin(verdict: Verdict) -> str | None:
    return verdict.place.damage_began_in if verdict.place else None


def grouped_diagnoses(verdicts: Sequence[Verdict]) -> list[list[Occurrence]]:
    """Group by cause, model and server, since those decide the fixes. The worst group is first.

    A note has a diagnosis only to explain it, and is left to the totals, unless it is an error that
    the server sent. Those are grouped by their messages.
    """
    groups: dict[tuple[object, ...], list[Occurrence]] = defaultdict(list)
    for verdict in verdicts:
        for diagnosis in verdict.diagnoses:
            occurrence = Occurrence(verdict, diagnosis)
            if occurrence.severity != "note" or verdict.error is not None:
                cause = diagnosis.kind, diagnosis.layer, occurrence.severity
                error = "".join(filter(str.isalpha, verdict.error or ""))[:40]
                groups[*cause, error, verdict.exchange.model, server_of(verdict)].append(occurrence)
    return sorted(groups.values(), key=lambda g: (SEVERITIES.index(g[0].severity), -len(g)))


def _label(text: str) -> Text:
    return Text(text.ljust(_LABEL_WIDTH), "dim")
