"""What `replay` and `check` print for one stream."""

from collections.abc import Iterator

from rich.text import Text

from streamcheck.judge.analysis import Analysis
from streamcheck.judge.evidence import token_gap
from streamcheck.judge.findings import Column
from streamcheck.judge.replaying import Replayed
from streamcheck.model.stream import Stream
from streamcheck.model.wording import count, quote, shorten, visible
from streamcheck.views.console import Terminal
from streamcheck.views.findings import show_findings, show_skipped, tally
from streamcheck.views.table import Table
from streamcheck.views.trace import show_trace
from streamcheck.wire import DIALECTS

LEGEND = "R reasoning  C content  T call  ■ finish  ▲ desync  ✗ error  ! warning"


def show_check(out: Terminal, analysis: Analysis) -> None:
    server = analysis.server
    out.say(Text.assemble((visible(server.stream.source), "bold"), ": ", _verdict(server)))
    show_findings(out, server.findings, several_choices=len(server.evidence) > 1)
    show_skipped(out, server.skipped)
    if reading := _reading(server.stream):
        out.say(reading, "dim", lead=Text("read     ", "dim"))
    if server.stream.local and not token_gap(server.stream):
        out.say(steps_origin(analysis), "dim", lead=Text("steps    ", "dim"))
    if analysis.inferred_from:
        out.say(_setup(analysis), "dim", lead=Text("set-up   ", "dim"))


def show_replay(out: Terminal, analysis: Analysis, *, fold: bool, trace: int | None = None) -> None:
    _show_header(out, analysis)
    out.line()
    for line in Table(analysis, trace).lines(out.width, fold=fold):
        out.put(line)
    out.say(LEGEND + ("  ≠ they part" if analysis.parting else ""), "dim")
    out.line()
    stepped = analysis.stepped
    several = len(stepped.evidence) > 1
    shown = stepped if analysis.what_if else analysis.server
    if not analysis.what_if:
        sender = "engine" if shown.stream.local else "server"
        sender = "steps" if shown.stream.written_as else sender
        out.say(Text.assemble((sender, "bold"), ": ", _verdict(shown)))
    show_findings(out, shown.findings, several_choices=several)
    show_skipped(out, shown.skipped)
    show_verdicts(out, analysis)
    for replay in analysis.replays:
        if trace is not None and not replay.refusal:
            out.line()
            show_trace(out, replay, trace)


def show_verdicts(out: Terminal, analysis: Analysis) -> None:
    """Say how each replayed parser did."""
    for replay in analysis.replays:
        out.line()
        out.say(verdict_line(replay))
        if replay.refusal:
            continue
        findings = [finding for finding in replay.findings if finding.rule != "desync"]
        show_findings(out, findings, several_choices=len(replay.evidence) > 1)
        show_skipped(out, [skip for skip in replay.skipped if skip not in analysis.server.skipped])
    if sum(not replay.refusal for replay in analysis.replays) > 1:
        out.line()
        parting = analysis.parting
        out.say(
            f"≠ The parsers part at chunk {parting.chunk}."
            if parting
            else "The parsers give the same reply."
        )


def _verdict(column: Column) -> Text:
    unchecked = any(skip.rule == "lost-text" for skip in column.skipped)
    caveat = ", but the text could not be checked against its tokens" if unchecked else ""
    return Text.assemble(tally(column.findings), (caveat, "yellow"))


def verdict_line(replay: Replayed) -> Text:
    title = Text(visible(replay.name), "bold")
    if replay.refusal:
        return Text.assemble(title, ": not replayed: ", visible(replay.refusal))
    findings = [finding for finding in replay.findings if finding.rule != "desync"]
    return Text.assemble(title, ": ", tally(findings), *_remarks(replay))


def _remarks(replay: Replayed) -> Iterator[str | tuple[str, str]]:
    if likeness := replay.likeness:
        if likeness.same_deltas:
            yield "; reproduces the server's deltas"
        elif likeness.parting:
            yield f"; differs from the server from chunk {likeness.parting.chunk}"
        else:
            yield "; gives the server's reply, in other deltas"
    if replay.setup_inferred:
        yield f"; judged as {replay.setup.name}, inferred since the class has no `setup`", "dim"
    if replay.tokenizer:
        yield f"; {replay.tokenizer} tokenizer", "dim"


def _show_header(out: Terminal, analysis: Analysis) -> None:
    stream, stepped = analysis.server.stream, analysis.stepped
    facts = [
        count(len(stream.chunks), "chunk"),
        f"model {shorten(stream.model)}" if stream.model else "",
        f"{'vLLM' if stream.local else 'server'} {shorten(stream.server_version)}"
        if stream.server_version
        else "",
        f"stop {', '.join(map(quote, stream.request.stops))}" if stream.request.stops else "",
    ]
    out.say(Text.assemble((visible(stream.source), "bold"), ": ", ", ".join(filter(None, facts))))
    if reading := _reading(stream):
        out.say(reading, "dim", lead=Text("read    ", "dim"))
    if not stream.local:
        out.say(_setup(analysis), "dim", lead=Text("set-up  ", "dim"))
    if analysis.detected.family and (stream.local or not analysis.inferred_from):
        family, why = analysis.detected.family.name, analysis.detected.why
        out.say(f"{family}, from {why}", "dim", lead=Text("family  ", "dim"))
    if any(evidence.generation for evidence in stepped.evidence.values()):
        how = "inferred IDs, of" if stream.tokens.inferred else "recorded IDs, spelled by"
        known = f"{how} {stream.tokens.source}; {steps_origin(analysis)}"
        out.say(known, "dim", lead=Text("tokens  ", "dim"))
    if analysis.what_if:
        what_if = f"{analysis.what_if}. No server sent these steps, so it has no column"
        out.say(what_if, lead=Text("what if ", "bold"))


def _reading(stream: Stream) -> str:
    """Say how the file was read, unless it is a whole stream of chat completions and no more."""
    if stream.dialect == "chat" and not (stream.excerpt or stream.lines_passed_over):
        return ""
    what = f"{count(len(stream.chunks), 'chunk')} of {DIALECTS[stream.dialect].title}"
    excerpt = ", taken for an excerpt" if stream.excerpt else ""
    passed = stream.lines_passed_over
    return what + excerpt + (f"; {count(passed, 'line')} passed over" if passed else "")


def steps_origin(analysis: Analysis) -> str:
    if not analysis.stepped.stream.local:
        return "steps rebuilt from them"
    if analysis.server.stream.written_as and not analysis.what_if:
        return "one a step"
    if saved := analysis.stepped.stream.local.what_if:
        return f"steps that no engine made ({shorten(saved, 200)})"
    if chunk := analysis.true_steps_differ_at:
        return (
            f"the engine's true steps, which from chunk {chunk} are not those rebuilt from the IDs"
        )
    return "the engine's true steps, which equal those rebuilt from the IDs"


def _setup(analysis: Analysis) -> str:
    how = f"inferred from {analysis.inferred_from}" if analysis.inferred_from else "as given"
    family, name = analysis.setup.family, analysis.setup.name
    if family and analysis.inferred_from and not name.startswith(family.name):
        name += f" (family {family.name})"
    return f"{name}, {how}"
