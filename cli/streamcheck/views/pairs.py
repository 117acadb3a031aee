"""What `diff OLD NEW` prints: each kind of change once, with its count and its first pair."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from rich.text import Text

from streamcheck.model.wording import count, visible
from streamcheck.traffic.comparing import Change, PairReport
from streamcheck.views.cells import CHANGE_STYLES
from streamcheck.views.console import Terminal
from streamcheck.views.diagnoses import LAYER_NAMES

_LABEL_WIDTH = len("metadata  ")
_MOST_REMARKS = 4
_MERGED_REASONING = "the reasoning was moved into the content, with <think>"


def show_pairs(out: Terminal, reports: Sequence[PairReport], *, show_all: bool) -> None:
    """With `show_all`, every pair that differs is listed, and not only the first of each kind."""
    groups: dict[tuple[str, ...], list[tuple[PairReport, Change]]] = defaultdict(list)
    for report in reports:
        for change in report.changes:
            groups[change.change, change.rule, change.layer].append((report, change))
    kinds = list(CHANGE_STYLES)
    for key in sorted(groups, key=lambda key: (kinds.index(key[0]), -len(groups[key]))):
        _show_change(out, groups[key], show_all=show_all)
    reworded = [each for each in reports if each.wording]
    for is_proved in (True, False):
        if own := [each for each in reworded if (each.generation == "different") == is_proved]:
            _show_wording(out, own, is_proved=is_proved, show_all=show_all)
    out.paragraph(_headline(reports), "bold")
    _show_remarks(out, "requests", (each.request_changes for each in reports), show_all=show_all)
    _show_remarks(out, "metadata", (each.metadata_changes for each in reports), show_all=show_all)
    only_old = [each.old for each in reports if each.old and not each.new]
    only_new = [each.new for each in reports if each.new and not each.old]
    for side, names in (("OLD", only_old), ("NEW", only_new)):
        if names:
            listed = ", ".join(names) if show_all or len(names) == 1 else f"first {names[0]}"
            text = f"{count(len(names), 'stream')} only in {side}: {listed}"
            out.paragraph(text, "yellow", prefix=_label("unpaired"))


def _show_change(
    out: Terminal, group: Sequence[tuple[PairReport, Change]], *, show_all: bool
) -> None:
    first = group[0][1]
    pair_count = len({id(report) for report, _ in group})
    title = Text.assemble((first.rule, "bold"), f" in {count(pair_count, 'pair')}")
    title.append(f"; layer: {LAYER_NAMES[first.layer]}")
    out.paragraph(title, prefix=_label(first.change, CHANGE_STYLES[first.change]))
    for report, change in group if show_all else group[:1]:
        _show_example(out, report, change.message)
    if first.message.startswith(_MERGED_REASONING) and first.layer in ("gateway", "unknown"):
        text = "In LiteLLM, merge_reasoning_content_in_choices does this: turn it off."
        out.paragraph(text, prefix=_label("  fix"))
    out.line()


def _show_wording(
    out: Terminal, reports: Sequence[PairReport], *, is_proved: bool, show_all: bool
) -> None:
    text = "the model generated other tokens, which is not a parser's fault"
    if not is_proved:
        text = "probably the model's other words, but only both sides' token IDs could prove that"
    out.paragraph(f"in {count(len(reports), 'pair')}: {text}", prefix=_label("wording", "cyan"))
    for report in reports if show_all else reports[:1]:
        _show_example(out, report, report.wording[0])
    out.line()


def _show_example(out: Terminal, report: PairReport, text: str) -> None:
    out.paragraph(text, prefix=_label(""))
    sides = (("  old", report.old, report.old_stream), ("  new", report.new, report.new_stream))
    for label, source, number in sides:
        stream = f" (stream {number})" if number != 1 else ""
        out.put(_label(label) + Text(visible(f"{source}{stream}"), "dim"))


def _headline(reports: Sequence[PairReport]) -> str:
    pairs = [each for each in reports if each.old and each.new]
    by_id = sum(each.same_response for each in pairs)
    counts = Counter(dict.fromkeys(("changed", "fixed", "in other words", "the same"), 0))
    counts.update(map(_outcome, pairs))
    listed = ", ".join(f"{number:,} {label}" for label, number in counts.items() if number)
    if counts["the same"] == len(pairs):
        listed = "no change in the replies"
    how = f" ({by_id:,} by response ID)" if by_id else ""
    return f"{count(len(pairs), 'pair')}{how}: {listed}"


def _outcome(report: PairReport) -> str:
    if report.changes:
        return "changed" if report.needs_review else "fixed"
    return "in other words" if report.wording else "the same"


def _show_remarks(
    out: Terminal, label: str, by_pair: Iterable[Sequence[str]], *, show_all: bool
) -> None:
    """Remarks that differ only in their numbers are counted together, under the first of them."""
    groups: dict[str, list[str]] = defaultdict(list)
    for remarks in by_pair:
        for shape, remark in {re.sub(r"\d[\d,]*", "0", each): each for each in remarks}.items():
            groups[shape].append(remark)
    commonest = sorted(groups.values(), key=len, reverse=True)
    lines = [f"{alike[0]} ({count(len(alike), 'pair')})" for alike in commonest]
    if not show_all and len(lines) > _MOST_REMARKS:
        lines[_MOST_REMARKS - 1 :] = [f"and {len(lines) - _MOST_REMARKS + 1:,} more: see --all"]
    for line in lines:
        out.paragraph(line, "dim", prefix=_label(label))
        label = ""


def _label(text: str, style: str = "dim") -> Text:
    return Text(text.ljust(_LABEL_WIDTH), style)
