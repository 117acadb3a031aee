"""Prints diagnoses: the damaged parts of the reply, the cause and the fixes."""

from rich.text import Text

from streamcheck.analysis.result import Analysis
from streamcheck.model.diagnosis import Diagnosis, Fix
from streamcheck.model.wording import visible
from streamcheck.views.console import Terminal
from streamcheck.views.damage import damaged_parts

LAYER_NAMES = {
    "model": "the model",
    "request": "the request",
    "server-config": "the server's settings",
    "parser": "the server's parser",
    "server": "the server",
    "gateway": "a gateway",
    "client": "the client",
    "unknown": "not known yet",
}
_VERIFIED = {"live": " (verified on the server)", "replay": " (verified by replay)"}
_LABEL_WIDTH = len("cause  ")


def show_diagnoses(out: Terminal, analysis: Analysis) -> None:
    """The caller has printed the first diagnosis's summary, in the line with the verdict."""
    findings = analysis.result.findings
    for position, diagnosis in enumerate(analysis.diagnoses):
        if position:
            out.paragraph(f"Also, {diagnosis.summary}", "bold")
        choice = findings[diagnosis.findings[0]].choice
        own = [findings[n] for n in diagnosis.findings if findings[n].choice == choice]
        # A diff has all of a choice's damage, which is shown once.
        is_shown = position and analysis.result.evidence[choice].diff
        parts = [] if is_shown else list(damaged_parts(analysis.result.evidence[choice], own))
        if parts:
            out.line()
        for label, excerpt in parts:
            out.paragraph(excerpt, prefix=Text(f"  {label:11}", "dim"))
        out.line()
        show_cause_and_fixes(out, diagnosis)
        out.line()


def show_cause_and_fixes(out: Terminal, diagnosis: Diagnosis) -> None:
    out.paragraph(LAYER_NAMES[diagnosis.layer], prefix=_label("layer"))
    out.paragraph(str(diagnosis.cause), prefix=_label("cause"))
    for fix in diagnosis.fixes:
        _show_fix(out, fix)


def _show_fix(out: Terminal, fix: Fix) -> None:
    text, command = str(fix.text), str(dict(fix.text.quoted).get("command", ""))
    verified = (_VERIFIED[fix.verified], "green") if fix.verified else ""
    if command and out.wraps_prose and _LABEL_WIDTH + len(text) > out.width:
        # The command goes on a line of its own, unwrapped, so that it can be copied.
        words = Text.assemble(visible(text.removesuffix(command)), verified)
        out.paragraph(words, prefix=_label("fix"))
        out.put(Text(" " * _LABEL_WIDTH + visible(command)))
    else:
        out.paragraph(Text.assemble(visible(text), verified), prefix=_label("fix"))


def _label(text: str) -> Text:
    return Text(text.ljust(_LABEL_WIDTH), "bold")
