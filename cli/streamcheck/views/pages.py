"""What `replay` and `check` print for one input."""

from collections.abc import Iterator

from msgspec.structs import replace
from rich.text import Text

from streamcheck.analysis.result import Analysis, Replay
from streamcheck.diff.reliability import is_about_unknown_format
from streamcheck.model.diagnosis import Diagnosis
from streamcheck.model.inputs import RawText, StepRecording
from streamcheck.model.stream import Stream
from streamcheck.model.wording import visible
from streamcheck.rules.running import CheckResult
from streamcheck.views import facts
from streamcheck.views.console import Terminal
from streamcheck.views.diagnoses import show_diagnoses
from streamcheck.views.findings import show_findings, show_skipped, tally, with_desyncs_folded
from streamcheck.views.layers import layers_of
from streamcheck.views.table import Table

LEGEND = "R reasoning  C content  T call  ■ finish  ▲ desync  ✗ error  ! warning"
_SENDERS = {Stream: "server", StepRecording: "engine", RawText: "steps"}


def show_check(out: Terminal, analysis: Analysis) -> None:
    if isinstance(analysis.loaded, RawText):
        from streamcheck.views.plain_output import show_plain_output

        show_plain_output(out, analysis, _name(analysis))
        return
    out.paragraph(Text.assemble(_name(analysis), ": ", _headline(analysis)))
    show_diagnoses(out, analysis)
    show_details(out, analysis)


def show_details(out: Terminal, analysis: Analysis) -> None:
    """Print the findings, the rules that were skipped, and how the input was read."""
    if analysis.stream and analysis.stream.form == "error":  # It has no reply for the other rules.
        show_findings(out, analysis.result.findings, several_choices=False)
        _show_facts(out, {"read": facts.how_it_was_read(analysis)}, width=9)
        return
    explained = {n for diagnosis in analysis.diagnoses for n in diagnosis.findings}
    findings = with_desyncs_folded(analysis.result.findings, explained)
    _show_result(out, replace(analysis.result, findings=findings))
    has_own_steps = not analysis.stream and not analysis.tokens.problem
    lines = {
        "read": facts.how_it_was_read(analysis),
        "steps": facts.origin_of_steps(analysis) if has_own_steps else "",
        "parsers": facts.server_parsers(analysis) if analysis.config_inferred_from else "",
    }
    _show_facts(out, lines, width=9)


def show_replay(
    out: Terminal,
    analysis: Analysis,
    *,
    fold: bool,
    trace: int | None = None,
    with_request: bool = False,
    every_line: bool = False,
) -> None:
    _show_header(out, analysis)
    out.line()
    if with_request:
        from streamcheck.views.messages import show_request

        show_request(out, analysis.loaded.request, is_whole=not fold)
        out.line()
    if analysis.diagnoses and not analysis.has_what_if:
        out.paragraph(_summary(analysis.diagnoses[0]), prefix=Text("diagnosis  ", "bold"))
        show_diagnoses(out, analysis)
    for line in Table(layers_of(analysis), analysis.divergence, trace).lines(out.width, fold=fold):
        out.put(line)
    out.paragraph(LEGEND, "dim")
    if analysis.divergence:
        out.paragraph("≠ parsers diverge", "dim")
    out.line()
    if not analysis.has_what_if:
        sender = _SENDERS[type(analysis.loaded)]
        out.paragraph(Text.assemble((sender, "bold"), ": ", _verdict(analysis)))
    _show_result(out, analysis.shown_result)
    show_replay_verdicts(out, analysis)
    for replay in analysis.replays:
        if trace is not None and not replay.not_replayed:
            from streamcheck.views.trace import show_trace

            out.line()
            show_trace(out, replay, trace, every_line=every_line)


def show_replay_verdicts(out: Terminal, analysis: Analysis) -> None:
    """Say how each replayed parser did."""
    for replay in analysis.replays:
        out.line()
        out.paragraph(replay_verdict(replay))
        if not replay.not_replayed:
            show_findings(out, replay.own_findings, several_choices=len(replay.steps) > 1)
            show_skipped(
                out, [s for s in replay.result.skipped if s not in analysis.result.skipped]
            )
    if sum(not replay.not_replayed for replay in analysis.replays) > 1:
        out.line()
        if analysis.divergence:
            out.paragraph(f"≠ The parsers diverge at chunk {analysis.divergence.chunk}.")
        else:
            out.paragraph("The parsers give the same reply.")


def replay_verdict(replay: Replay) -> Text:
    title = Text(visible(replay.parser_name), "bold")
    if replay.not_replayed:
        return Text.assemble(title, ": not replayed: ", visible(str(replay.not_replayed)))
    verdict = tally(replay.own_findings) + _caveat(replay.result)
    return Text.assemble(title, ": ", verdict, *_remarks(replay))


def _show_result(out: Terminal, result: CheckResult) -> None:
    show_findings(out, result.findings, several_choices=len(result.evidence) > 1)
    show_skipped(out, result.skipped)


def _name(analysis: Analysis) -> Text:
    return Text.assemble((visible(analysis.loaded.source), "bold"), str(analysis.loaded.position))


def _headline(analysis: Analysis) -> Text:
    if not analysis.diagnoses:
        return _verdict(analysis)
    return Text.assemble(_summary(analysis.diagnoses[0]), " (", _verdict(analysis), ")")


def _summary(diagnosis: Diagnosis) -> Text:
    return Text(visible(str(diagnosis.summary)), "bold")


def _verdict(analysis: Analysis) -> Text:
    result, stream = analysis.result, analysis.stream
    if unread := facts.what_was_not_understood(analysis):
        verdict = tally(result.findings, Text("nothing wrong in what was read", "yellow"))
        return verdict + Text(f", but {unread}", "yellow")
    if stream and stream.form == "error":
        return tally(result.findings, Text("no reply to check", "yellow"))
    if stream and (stream.is_excerpt or _is_one_pasted_piece(stream)):
        return tally(result.findings, Text("nothing wrong in the parts that are shown", "yellow"))
    is_empty = all(output.is_empty for output in result.outputs.values())
    if stream and is_empty and result.unchecked_text_reasons and not stream.has_other_output:
        return tally(result.findings, Text("nothing to check, as the reply is empty", "yellow"))
    return tally(result.findings) + _caveat(result)


def _is_one_pasted_piece(stream: Stream) -> bool:
    if stream.form == "part of a reply":
        return not any(sent.finish_reason for sent in stream.chunks[0].choices)
    is_whole = stream.is_recording or stream.sent_done or not stream.is_streamed
    return len(stream.chunks) == 1 and not is_whole


def _caveat(result: CheckResult) -> Text:
    reasons = result.unchecked_text_reasons
    if any(map(is_about_unknown_format, reasons)):
        return Text(", but the reply's format is unknown, so its text was not checked", "yellow")
    return Text(", but the text could not be checked against its tokens" * bool(reasons), "yellow")


def _remarks(replay: Replay) -> Iterator[str | tuple[str, str]]:
    if comparison := replay.comparison:
        if comparison.same_deltas:
            yield "; reproduces the server's deltas"
        elif comparison.divergence:
            yield f"; differs from the server from chunk {comparison.divergence.chunk}"
        else:
            yield "; gives the same reply as the server, in different deltas"
    if config := replay.inferred_config:
        yield f"; checked as {config.name}, which was inferred as the class has no `setup`", "dim"
    if replay.tokenizer:
        yield f"; {replay.tokenizer} tokenizer", "dim"


def _show_header(out: Terminal, analysis: Analysis) -> None:
    out.paragraph(Text.assemble(_name(analysis), ": ", facts.summary(analysis)))
    # Inferred parsers are shown with the family and its reason, so that is not said twice.
    family = "" if analysis.config_inferred_from else facts.family(analysis)
    tokens = f"{facts.origin_of_tokens(analysis)}; {facts.origin_of_steps(analysis)}"
    lines = {
        "read": facts.how_it_was_read(analysis),
        "parsers": facts.server_parsers(analysis) if analysis.stream else "",
        "family": family,
        "tokens": tokens if analysis.steps else "",
    }
    _show_facts(out, lines, width=8)
    if analysis.has_what_if:
        note = "No server ran these steps, so there is no server column"
        out.paragraph(f"{analysis.what_if.describe()}. {note}", prefix=Text("what if ", "bold"))


def _show_facts(out: Terminal, lines: dict[str, str], width: int) -> None:
    for label, text in lines.items():
        if text:
            out.paragraph(text, "dim", prefix=Text(label.ljust(width), "dim"))
