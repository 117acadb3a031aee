"""Prints diagnoses: the damaged parts of the reply, the cause and the fixes."""

from collections.abc import Iterable, Iterator, Sequence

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
        show_excerpts(out, parts)
        out.line()
        show_cause_and_fixes(out, diagnosis)
        out.line()


def show_excerpts(out: Terminal, excerpts: Iterable[tuple[str, Text]]) -> None:
    for label, excerpt in excerpts:
        out.paragraph(excerpt, prefix=Text(f"  {label:11}", "dim"))


def cause_and_fixes(
    diagnosis: Diagnosis, fixes: Sequence[Fix] | None = None
) -> Iterator[tuple[Text, Text]]:
    """Yield the label and the text of each line. `fixes` chooses among the diagnosis's own."""
    yield bold_label("layer"), Text(LAYER_NAMES[diagnosis.layer])
    yield bold_label("cause"), Text(visible(str(diagnosis.cause)))
    for fix in diagnosis.fixes if fixes is None else fixes:
        verified = (_VERIFIED[fix.verified], "green") if fix.verified else ""
        yield bold_label("fix"), Text.assemble(visible(str(fix.text)), verified)


def show_cause_and_fixes(out: Terminal, diagnosis: Diagnosis, remarks: Sequence[str] = ()) -> None:
    """Each of `remarks` that is not empty is printed under the fix at the same position."""
    commands = ["", "", *(dict(fix.text.quoted).get("command", "") for fix in diagnosis.fixes)]
    lines = zip(cause_and_fixes(diagnosis), commands, strict=True)
    remarks_by_line = dict(enumerate(remarks, 2))
    for number, ((label, text), quoted) in enumerate(lines):
        command = visible(str(quoted))
        is_wrapped = out.wraps_prose and _LABEL_WIDTH + text.cell_len > out.width
        if command and is_wrapped and text.plain.endswith(command):
            # The command goes on a line of its own, unwrapped, so that it can be copied.
            out.paragraph(text[: -len(command)], prefix=label)
            out.put(Text(" " * _LABEL_WIDTH + command))
        else:
            out.paragraph(text, prefix=label)
        if remark := remarks_by_line.get(number):
            out.paragraph(remark, "dim", prefix=bold_label(""))


def bold_label(text: str) -> Text:
    return Text(text.ljust(_LABEL_WIDTH), "bold")
