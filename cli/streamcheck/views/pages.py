"""What `replay` and `check` print for one stream."""

from rich.text import Text

from streamcheck.judge.analysis import Analysis
from streamcheck.model.wording import count, quote, shorten, visible
from streamcheck.views.console import Terminal
from streamcheck.views.findings import show_findings, show_skipped, tally
from streamcheck.views.table import Table

_LEGEND = "R reasoning  C content  T call  ■ finish  ▲ desync  ✗ error  ! warning"


def show_check(out: Terminal, analysis: Analysis) -> None:
    server = analysis.server
    out.say(Text.assemble((visible(server.stream.source), "bold"), ": ", tally(server.findings)))
    show_findings(out, server.findings, several_choices=len(server.evidence) > 1)
    show_skipped(out, server.skipped)
    if analysis.inferred_from:
        out.say(_setup(analysis), "dim", lead=Text("set-up   ", "dim"))


def show_replay(out: Terminal, analysis: Analysis, *, fold: bool) -> None:
    _show_header(out, analysis)
    out.line()
    for line in Table(analysis).lines(out.width, fold=fold):
        out.put(line)
    out.say(_LEGEND, "dim")
    out.line()
    stepped = analysis.stepped
    several = len(stepped.evidence) > 1
    if stepped is analysis.server:
        out.say(Text.assemble(("server", "bold"), ": ", tally(stepped.findings)))
    show_findings(out, stepped.findings, several_choices=several)
    show_skipped(out, stepped.skipped)
    for replay in analysis.replays:
        out.line()
        title = Text(visible(replay.name), "bold")
        if not replay.steps:
            out.say(Text.assemble(title, ": not replayed: ", visible(replay.skipped[0].why)))
            continue
        findings = [finding for finding in replay.findings if finding.rule != "desync"]
        out.say(Text.assemble(title, ": ", tally(findings)))
        show_findings(out, findings, several_choices=several)
        show_skipped(out, [skip for skip in replay.skipped if skip not in analysis.server.skipped])


def _show_header(out: Terminal, analysis: Analysis) -> None:
    stream, stepped = analysis.server.stream, analysis.stepped
    facts = [
        count(len(stream.chunks), "chunk"),
        f"model {shorten(stream.model)}" if stream.model else "",
        f"server version {shorten(stream.server_version)}" if stream.server_version else "",
        f"stop {', '.join(map(quote, stream.request.stops))}" if stream.request.stops else "",
    ]
    out.say(Text.assemble((visible(stream.source), "bold"), ": ", ", ".join(filter(None, facts))))
    out.say(_setup(analysis), "dim", lead=Text("set-up  ", "dim"))
    if any(evidence.generation for evidence in stepped.evidence.values()):
        known = f"recorded IDs, spelled by {stream.tokens.source}; steps rebuilt from them"
        out.say(known, "dim", lead=Text("tokens  ", "dim"))
    elif any(replay.steps for replay in analysis.replays):
        out.say(
            "inferred: each content delta is taken for one", "dim", lead=Text("steps   ", "dim")
        )
    if stepped is not analysis.server:
        what_if = f"{analysis.what_if}. No server sent these steps, so it has no column"
        out.say(what_if, lead=Text("what if ", "bold"))


def _setup(analysis: Analysis) -> str:
    how = f"inferred from {analysis.inferred_from}" if analysis.inferred_from else "as given"
    return f"{analysis.setup.name}, {how}"
