"""Builds the report on a folder: a summary, and a full report on one stream for each diagnosis."""

from collections.abc import Callable, Sequence
from pathlib import PurePath

from rich.text import Text

from streamcheck.model.wording import count
from streamcheck.reporting.sections import Report, Section, recording_console
from streamcheck.traffic.verdict import Verdict
from streamcheck.views.diagnoses import LAYER_NAMES
from streamcheck.views.summary import Omissions, headline
from streamcheck.views.traffic import grouped_diagnoses

_MOST_EXAMPLES = 10
_MOST_NAMES = 20


def build_folder_report(
    verdicts: Sequence[Verdict],
    omissions: Omissions,
    build_example: Callable[[Verdict], Report],
    *,
    redacted: bool,
) -> Report:
    """A redacted summary names only the rules, since a diagnosis may quote its stream."""
    out, title = recording_console(), headline(verdicts, omissions)
    out.paragraph(title)
    if unchecked := sum(not each.is_text_checked and each.error is None for each in verdicts):
        out.paragraph(f"The text of {count(unchecked, 'stream')} could not be checked for losses.")
    sections, examples = [Section("Summary", out)], list[str]()
    for group in grouped_diagnoses(verdicts):
        (first, diagnosis), severity = group[0], group[0].severity
        if first.name not in examples and len(examples) < _MOST_EXAMPLES:
            examples.append(first.name)
            sections += [
                each._replace(title=f"Example {len(examples)}: {each.title}")
                for each in build_example(first).sections
            ]
        rules = (v.findings[n] for v, d in group for n in d.findings)
        named = dict.fromkeys(each.rule for each in rules if each.severity == severity)
        out.line()
        words = ", ".join(named) if redacted else f"{diagnosis.summary} ({', '.join(named)})"
        out.paragraph(f"{severity} in {count(len(group), 'stream')}: {words}", "bold")
        names = [f"{PurePath(v.source).name}{v.position}" for v, _ in group[:_MOST_NAMES]]
        more = f" and {len(group) - len(names):,} more" if len(group) > len(names) else ""
        out.paragraph(LAYER_NAMES[diagnosis.layer], prefix=Text("  layer  ", "dim"))
        out.paragraph(", ".join(names) + more, prefix=Text("  in     ", "dim"))
        if first.name in examples:
            shown = f"example {examples.index(first.name) + 1}, which is {names[0]}"
            out.paragraph(shown, prefix=Text("  see    ", "dim"))
    return Report(title, sections)
