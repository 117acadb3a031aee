"""What `check` prints for plain model output: its family, its flaws and the parsers for it."""

from rich.text import Text

from streamcheck.analysis.result import Analysis
from streamcheck.diagnosis.parser_names import parser_options
from streamcheck.model.wording import count, quote, shorten
from streamcheck.views import facts
from streamcheck.views.console import Terminal
from streamcheck.views.findings import show_findings, show_skipped, tally

_MOST_CALLS_SHOWN = 8
_LABEL_WIDTH = len("llama.cpp  ")


def show_plain_output(out: Terminal, analysis: Analysis, name: Text) -> None:
    result, reading, family = analysis.result, analysis.reading, analysis.detected.family
    if reading and family and reading.has_markup:
        verdict = Text(f"well-formed output of the {family.name} family", "green")
    elif analysis.tokens.generations[0].unknown_markers:
        verdict = Text("not checked, as its markup is in no known family", "yellow")
    else:
        verdict = Text("not checked, as it has no markup", "yellow")
    unread = facts.what_was_not_understood(analysis)
    caveat = Text(f", but {unread}" if unread else "", "yellow")
    out.paragraph(Text.assemble(name, ": ", tally(result.findings, verdict), caveat))
    show_findings(out, result.findings, several_choices=False)
    show_skipped(out, [skip for skip in result.skipped if analysis.request.known])
    if not (reading and family):
        _show(out, "family", f"unknown, from {analysis.detected.reason}")
        return
    _show(out, "family", facts.family(analysis))
    for channel, text in (("reasoning", reading.reasoning), ("content", reading.content)):
        if text.strip():
            _show(out, channel, quote(text.strip()))
    for call in reading.calls[:_MOST_CALLS_SHOWN]:
        _show(out, "call", f"{shorten(call.name)} {shorten(call.arguments)}")
    if (more := len(reading.calls) - _MOST_CALLS_SHOWN) > 0:
        _show(out, "", f"and {count(more, 'more call')}")
    reasoning = family.reasoning[0] if family.reasoning else None
    calls = reading.call_format or (family.calls[0] if family.calls else None)
    out.paragraph("If a client got this markup as text, the server needs these parsers:")
    for server, options in parser_options(reasoning, calls).items():
        _show(out, server, options)


def _show(out: Terminal, label: str, text: str) -> None:
    out.paragraph(text, prefix=Text(label.ljust(_LABEL_WIDTH), "dim"))
