"""The panes around the table: the chunk, the reply so far, and the findings."""

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical, VerticalScroll
from textual.widgets import Static

from streamcheck.model.diagnosis import Diagnosis
from streamcheck.model.wording import visible
from streamcheck.rules import RULES
from streamcheck.tui.lines import Lines
from streamcheck.views.cells import SEVERITY_STYLES, SEVERITY_SYMBOLS
from streamcheck.views.diagnoses import LAYER_NAMES, cause_and_fixes
from streamcheck.views.findings import tally
from streamcheck.views.outline import ListedFinding, Outline
from streamcheck.views.pages import replay_verdict


class TextPane(VerticalScroll):
    def __init__(self, *, id: str) -> None:
        super().__init__(id=id, classes="pane")
        self._text = Static()

    def compose(self) -> ComposeResult:
        yield self._text

    def show(self, title: str, text: Text) -> None:
        self.border_title = Text(visible(title))
        self._text.update(text)


def finding_line(listed: ListedFinding) -> Text:
    finding, sender = listed
    return Text.assemble(
        (f"{SEVERITY_SYMBOLS[finding.severity]} {finding.rule}", SEVERITY_STYLES[finding.severity]),
        f" {finding.chunk} ",
        (f"{visible(sender)}: " if sender else "", "bold"),
        visible(finding.message),
    )


def diagnosis_line(diagnosis: Diagnosis) -> Text:
    where = f" Layer: {LAYER_NAMES[diagnosis.layer]}. Press 3 for the cause and the fixes."
    return Text.assemble((f"Diagnosis: {visible(str(diagnosis.summary))}.", "bold"), (where, "dim"))


class FindingsPane(Vertical):
    def __init__(self) -> None:
        super().__init__(id="findings-pane", classes="pane")
        self.lines = Lines(id="findings")
        self._explanation = Static()
        self._outline: Outline | None = None

    def compose(self) -> ComposeResult:
        yield self.lines
        yield VerticalScroll(self._explanation, id="explanation")

    @property
    def selected(self) -> ListedFinding | None:
        findings = self._outline.findings if self._outline else []
        return findings[self.lines.cursor] if findings else None

    def show(self, outline: Outline) -> None:
        self._outline = outline
        total = tally([listed.finding for listed in outline.findings]).plain
        self.border_title = Text(f"3 Findings: {total}")
        self.lines.fill(len(outline.findings), lambda n: finding_line(outline.findings[n]))
        self.explain()

    def explain(self) -> None:
        if not self._outline:
            return
        listed = self.selected
        diagnosis = self._outline.diagnosis_of(listed.finding) if listed else None
        lines = [Text.assemble(*each) for each in cause_and_fixes(diagnosis)] if diagnosis else []
        if listed:
            lines.append(Text(visible(listed.finding.message), "bold"))
            lines += [
                Text(visible(line), "red") for line in (listed.finding.traceback or "").splitlines()
            ]
            paragraphs = RULES[listed.finding.rule].explanation.split("\n\n")
            lines += [Text(" ".join(paragraph.split())) for paragraph in paragraphs]
        analysis = self._outline.analysis
        lines += map(replay_verdict, analysis.replays)
        lines += [
            Text(visible(f"skipped {skip.rule}: {skip.reason}"), "dim")
            for skip in analysis.result.skipped
        ]
        self._explanation.update(Text("\n").join(lines))
